"The first `make reproduce` after the install, with nothing cached and no download."

from tempfile import TemporaryDirectory

from harness import Result, python


def measure():
    with TemporaryDirectory() as empty:
        notebooks = "nbs/05_tables.ipynb", f"{empty}/out.ipynb"
        parameters = "-p", "device", "cpu", "-r", "output_dir", f"{empty}/run"
        variables = {"NUMBA_CACHE_DIR": empty, "HF_HOME": empty, "HF_HUB_OFFLINE": "1"}
        seconds, _ = python("-m", "papermill", *notebooks, *parameters, **variables)
    yield Result("the quick profile", seconds, " s", at_most=300)
