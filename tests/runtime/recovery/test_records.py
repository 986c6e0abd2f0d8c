import json
import subprocess
import sys

import numpy as np
import pytest

from daskml_cocoa.linear.certificate import Certificate
from daskml_cocoa.runtime.recovery.records import from_arrays, to_arrays

RESTORE = """
import sys, numpy
from daskml_cocoa.runtime.recovery.records import from_arrays
assert "daskml_cocoa.linear.certificate" not in sys.modules
print(type(from_arrays(numpy.load(sys.argv[1]))).__name__)
"""


def test_a_new_worker_restores_a_state_whose_module_it_has_not_imported(tmp_path):
    np.savez(path := tmp_path / "state.npz", **to_arrays(Certificate()))
    assert subprocess.check_output([sys.executable, "-c", RESTORE, path]).strip() == b"Certificate"


@pytest.mark.parametrize(
    "name",
    [
        "bystander:Thing",
        "daskml_cocoa_bystander:Thing",
        "daskml_cocoa..bystander:Thing",
        "daskml_cocoa.absent:Thing",
        "daskml_cocoa._files:spool",
        "daskml_cocoa._files:os.getcwd",
    ],
)
def test_a_state_can_name_only_records_and_import_only_this_package(name, tmp_path, monkeypatch):
    for module in ("bystander", "daskml_cocoa_bystander"):
        (tmp_path / f"{module}.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    document = json.dumps({"record": {"class": name, "fields": {}}}).encode()
    with pytest.raises(ValueError, match="is not a record"):
        from_arrays({"document": np.frombuffer(document, np.uint8)})
