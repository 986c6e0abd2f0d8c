"""Each name in XGBoost's scikit-learn interface works as it does there, or is refused."""

import inspect
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from daskml_cocoa import GBDTClassifier, GBDTRanker, GBDTRegressor
from daskml_cocoa.estimators.gbdt import compatibility
from tests.trees.helpers import assert_same_forest, labels, table

X, y = table(600, missing=0)
PAIRS = [
    (GBDTClassifier, xgboost.XGBClassifier),
    (GBDTRegressor, xgboost.XGBRegressor),
    (GBDTRanker, xgboost.XGBRanker),
]
SMALL = {"n_estimators": 3, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 4}
# For each of XGBoost's parameters, a value that changes its model and must change ours alike.
SAME_MODEL = {
    "objective": "reg:logistic",
    "n_estimators": 5,
    "learning_rate": 0.5,
    "max_depth": 2,
    "max_leaves": 5,
    "min_child_weight": 20,
    "gamma": 10,
    "reg_lambda": 9,
    "reg_alpha": 3,
    "max_delta_step": 0.9,
    "base_score": 0.3,
    "missing": 0,
    "monotone_constraints": "(1,-1,0,0,0,-1)",
    "interaction_constraints": "[[0, 1], [2, 3, 4, 5]]",
    **{"eta": 0.5, "min_split_loss": 10, "lambda": 9, "alpha": 3},
}
# These draw at random, or choose between ways to the same end. Other tests cover what they do.
ACCEPTED = {
    **dict.fromkeys(("subsample", "colsample_bytree", "colsample_bylevel"), 0.5),
    **{"colsample_bynode": 0.5, "feature_weights": np.arange(6.0), "max_bin": 16},
    **{"random_state": np.random.default_rng(0), "scale_pos_weight": 2, "eval_metric": "mlogloss"},
    **{"grow_policy": "lossguide", "importance_type": "weight", "early_stopping_rounds": None},
}
NO_EFFECT = {
    **{"tree_method": "auto", "device": "cpu", "booster": "gbtree", "sampling_method": "uniform"},
    **{"num_parallel_tree": 1, "multi_strategy": "one_output_per_tree", "callbacks": []},
    **{"verbosity": 0, "validate_parameters": True, "enable_categorical": False, "n_jobs": -1},
    **{"use_label_encoder": False, "silent": True, "num_class": 2, "nthread": 1, "seed": 3},
}
REFUSED = {
    **{"device": "cuda", "booster": "dart", "sampling_method": "gradient_based"},
    **{"num_parallel_tree": 4, "multi_strategy": "multi_output_tree", "tree_method": "gpu_hist"},
    **{"max_cat_to_onehot": 8, "max_cat_threshold": 16, "feature_types": ["c"] * 6},
    **{"callbacks": [xgboost.callback.EarlyStopping(rounds=3)], "objective": "binary:logitraw"},
}


def arguments(kind):
    return {"qid": np.arange(len(y)) // 20} if kind in PAIRS[2] else {}


def test_every_parameter_is_in_one_of_the_tables_above():
    for ours, theirs in PAIRS:
        assert theirs().get_params().keys() <= ours().get_params().keys()
        assert theirs().get_params().keys() <= {*SAME_MODEL, *ACCEPTED, *NO_EFFECT, *REFUSED}


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_every_method_argument_and_attribute_is_there(ours, theirs):
    for name in (name for name in dir(theirs) if not name.startswith("_") and name[-1] != "_"):
        if callable(method := getattr(theirs, name)) and not name.startswith("set_"):
            wanted = inspect.signature(method).parameters.keys() - {"fname"}
            assert wanted <= inspect.signature(getattr(ours, name)).parameters.keys(), name
    df = pd.DataFrame(X).add_prefix("x")
    validation = {"eval_set": [(df, labels(y))], "verbose": False}
    validation |= {f"eval_{name}": [given] for name, given in arguments(ours).items()}
    found, expected = (
        kind(early_stopping_rounds=1, n_jobs=1, **SMALL).fit(
            df, labels(y), **validation, **arguments(kind)
        )
        for kind in (ours, theirs)
    )
    public = [name for name in dir(expected) if name[0] != "_" and hasattr(expected, name)]
    assert [name for name in public if not hasattr(found, name)] == []
    # XGBoost's NDCG leaves tied rows in their stored order, where ours averages over the orders.
    score = [] if ours is GBDTRanker else ["best_score"]
    for name in ("best_iteration", *score, "feature_importances_", "intercept_"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-4)
    assert found.get_booster().best_score == found.best_score
    assert found.get_num_boosting_rounds() == expected.get_num_boosting_rounds()
    assert not hasattr(found, "coef_")


@pytest.mark.parametrize(("name", "value"), SAME_MODEL.items())
def test_a_parameter_gives_xgboosts_model(name, value):
    options = {k: v for k, v in SMALL.items() if k != compatibility.ALIASES.get(name)}
    ours, theirs = (kind(n_jobs=1, **options | {name: value}) for kind in PAIRS[0])
    found, expected = (model.fit(X, labels(y)).predict_proba(X) for model in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert_same_forest(
        GBDTClassifier(**options).set_params(**{name: value}).fit(X, labels(y)), ours
    )


def test_values_that_are_accepted_or_change_nothing():
    plain = GBDTClassifier(**SMALL).fit(X, labels(y))
    sampled = GBDTClassifier(**SMALL | {"n_estimators": 30}, **ACCEPTED)  # of one feature each
    assert sampled.fit(X, labels(y)).score(X, labels(y)) > 0.7
    for name, value in NO_EFFECT.items():
        assert_same_forest(clone(GBDTClassifier(**SMALL, **{name: value})).fit(X, labels(y)), plain)


@pytest.mark.parametrize("kind", [ours for ours, _ in PAIRS])
def test_none_is_the_default(kind):
    blank = kind(**dict.fromkeys(kind().get_params()))
    small = {"X": X[:60], "y": labels(y[:60])} | {k: v[:60] for k, v in arguments(kind).items()}
    assert_same_forest(blank.fit(**small), kind().fit(**small))
    assert blank.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize(("name", "value"), REFUSED.items())
def test_a_refusal_gives_advice(name, value):
    with pytest.raises(ValueError, match=rf"^{name}=.* is not supported\. \w+"):
        GBDTClassifier(**{name: value}).fit(X, labels(y))


def test_the_manual_lists_every_refusal():
    page = (Path(__file__).parents[2] / "docs/xgboost.md").read_text(encoding="utf-8")
    names = {*REFUSED, *compatibility.FIXED, *compatibility.ALIASES, *compatibility.OBSOLETE}
    assert [name for name in names if f"`{name}" not in page] == []


def test_other_names_get_a_hint_or_pythons_own_error():
    with pytest.raises(TypeError, match=r"'num_leaves'\. Use max_leaves"):
        GBDTRegressor(num_leaves=31)
    with pytest.raises(ValueError, match=r"'feature_fraction'\. Use colsample_bytree"):
        GBDTRegressor().set_params(feature_fraction=0.5)
    with pytest.raises(TypeError, match=r"'depth'\. Use max_depth"):
        GBDTRegressor(depth=3)
    with pytest.raises(TypeError, match=r"'expectile_alpha'\. Use quantile_alpha"):
        GBDTRegressor(expectile_alpha=0.9)
    with pytest.raises(TypeError, match="unexpected keyword argument 'height'"):
        GBDTRegressor(height=3)
    with pytest.raises(ValueError, match="eta is another name for learning_rate"):
        GBDTRegressor(eta=0.1, learning_rate=0.2)
    with pytest.raises(ValueError, match=r"scale_pos_weight=2 .* Use sample_weight"):
        GBDTRegressor(scale_pos_weight=2).fit(X, y)
    search = GridSearchCV(GBDTRegressor(n_estimators=2), {"eta": [1e-3, 0.5]}, cv=2).fit(X, y)
    assert search.best_estimator_.learning_rate == 0.5


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_arguments_of_predict(n_classes):
    target, df = labels(y, n_classes) if n_classes else y, pd.DataFrame(X).add_prefix("x")
    ours, theirs = (kind(n_jobs=1, **SMALL).fit(df, target) for kind in PAIRS[not n_classes])
    for rounds in (None, (0, 0), (0, 2), (1, 3)):
        options = {"iteration_range": rounds, "validate_features": False}
        for margin in (True, False):
            found, expected = (
                model.predict(df.add_suffix("_"), output_margin=margin, **options)
                for model in (ours, theirs)
            )
            np.testing.assert_allclose(found, expected, atol=1e-4)
    assert ours.apply(df, (0, 2)).shape == theirs.apply(df, (0, 2)).shape
    with pytest.raises(ValueError, match=r"iteration_range .* 3 rounds fitted"):
        ours.predict(df, iteration_range=(0, 4))


@pytest.mark.parametrize("verbose", [False, True, 2, 3])
def test_verbose_prints_what_xgboost_prints(verbose, capsys):
    printed = []
    for kind in PAIRS[1]:
        model = kind(n_jobs=1, eval_metric=["mae", "rmse"], **SMALL | {"n_estimators": 5})
        model.fit(X, y, eval_set=[(X, y), (X[:99], y[:99])], verbose=verbose)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]


def test_saving_loading_and_continuing(tmp_path):
    first, path = GBDTRegressor(**SMALL).fit(X, y), tmp_path / "model.json"
    with pytest.warns(UserWarning, match="XGBoost cannot. Use to_xgboost"):
        first.save_model(path)
    loaded = GBDTRegressor()
    loaded.load_model(path)
    assert_same_forest(loaded, first)
    whole = GBDTRegressor(**SMALL | {"n_estimators": 6}).fit(X, y)
    for start in (first, path, io.BytesIO(path.read_bytes())):
        assert_same_forest(GBDTRegressor(**SMALL).fit(X, y, xgb_model=start), whole)
    with pytest.raises(ValueError, match="Give the model itself"):
        GBDTRegressor().fit(X, y, xgb_model=first.get_booster())
    with pytest.raises(ValueError, match="takes a fitted GBDTClassifier"):
        GBDTClassifier().load_model(path)
    assert not hasattr(first, "best_iteration")
    with pytest.raises(ValueError, match="No metric was recorded"):
        first.evals_result()


def test_an_objective_that_applies_weights_itself():
    def squared(y_true, margin, *, sample_weight):
        return sample_weight * (margin - y_true), sample_weight

    found, expected = (
        kind(objective=squared, base_score=0.5, n_jobs=1, **SMALL)
        .fit(X, y, sample_weight=1 + np.abs(y))
        .predict(X)
        for kind in PAIRS[1]
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_boosters_parameters_train_the_same_model():
    ours = GBDTRegressor(**SMALL).fit(X, y)
    options = ours.get_xgb_params() | {"validate_parameters": True}
    booster = xgboost.train(options, xgboost.DMatrix(X, y), ours.get_num_boosting_rounds())
    np.testing.assert_allclose(booster.inplace_predict(X), ours.predict(X), atol=1e-5)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_the_booster_scores_float64_beside_a_threshold_as_we_do(method):
    x = np.arange(40.0)[:, None] * 0.2
    model = GBDTRegressor(n_estimators=1, tree_method=method, reg_lambda=0).fit(x, x[:, 0])
    cuts = model._forest.threshold[model._forest.left > 0]
    rows = np.r_[x[:, 0] + 0.1, cuts, np.nextafter(cuts, 0), cuts.astype(np.float32)][:, None]
    found = model.get_booster().predict(xgboost.DMatrix(rows))
    np.testing.assert_allclose(found, model.predict(rows), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interaction_constraints": [["x0", "age"]]}, "interaction_constraints names 'age'"),
        ({"interaction_constraints": [[0, 6]]}, "names 6, which is not a column"),
        ({"interaction_constraints": ["x0", "x1"]}, "a list of lists"),
        ({"interaction_constraints": "[[0, 1]"}, "a list of lists"),
        ({"feature_weights": [1, 2]}, "each of the 6 features"),
        ({"feature_weights": [0] * 6}, "not all zero"),
    ],
)
def test_bad_constraints_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        GBDTRegressor(**options).fit(pd.DataFrame(X).add_prefix("x"), y)
