"""The version of all that users store, and how a parameter that an earlier one stored reads today.

Model files, pickles and checkpoints carry `VERSION`. Raise it in any release whose files the one
before would misread, as that one then refuses them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

VERSION = 2


class Migration(NamedTuple):
    """Before `version`, the default of `parameter` was `old`, which meant what `new` means now.

    An estimator or solver lists these in `_migrations`, oldest first.
    """

    version: int
    parameter: str
    old: object
    new: object


def since(version: int, kind: type) -> list[Migration]:
    """What has changed for a class since `version` stored it."""
    declared = (vars(base).get("_migrations", ()) for base in reversed(kind.__mro__))
    return [change for changes in declared for change in changes if change.version > version]


def migrated(kind: type, stored: Mapping[str, object], version: int) -> dict[str, object]:
    """The parameters that mean today what `stored` did in `version`."""
    parameters = dict(stored)
    for change in since(version, kind):
        value = parameters.get(change.parameter, change.old)
        if (value is None or np.isscalar(value)) and value == change.old:
            parameters[change.parameter] = change.new
    return parameters
