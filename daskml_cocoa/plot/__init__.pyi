from .explanations import contributions as contributions
from .fitting import convergence as convergence
from .fitting import learning_curves as learning_curves
from .importance import feature_importance as feature_importance
from .one_row import waterfall as waterfall
from .paths import regularization_path as regularization_path
from .relativities import effects as effects
from .reports import evaluation as evaluation
