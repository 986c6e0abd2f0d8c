from .explanations import contributions as contributions
from .fitting import convergence as convergence
from .fitting import learning_curves as learning_curves
from .fitting import regularization_path as regularization_path
from .importance import feature_importance as feature_importance
from .relativities import effects as effects
from .reports import evaluation as evaluation
