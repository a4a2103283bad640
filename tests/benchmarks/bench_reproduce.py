"The first `make reproduce` after the install, with nothing cached but ResNet-18's weights."

from tempfile import TemporaryDirectory

from harness import Result, python

from hicem.backbones.registry import named_backbone


def measure():
    named_backbone("resnet18")  # downloads it
    with TemporaryDirectory() as empty:
        notebooks = "nbs/05_tables.ipynb", f"{empty}/out.ipynb"
        parameters = "-p", "device", "cpu", "-r", "output_dir", f"{empty}/run"
        seconds, _ = python("-m", "papermill", *notebooks, *parameters, NUMBA_CACHE_DIR=empty)
    yield Result("the quick profile", seconds, " s", at_most=300)
