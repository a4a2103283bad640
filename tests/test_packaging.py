"""What a wheel shows without being installed. `make packaging` installs one."""

import ast
import shutil
import sys
import tomllib
import zipfile
from importlib.metadata import PathDistribution, distribution, requires

import pytest
from check_packaging import EXTRAS, IMPORT_EVERYTHING, ROOT, readme_example, run
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def files(package):
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package).as_posix() for path in paths if not path.name.startswith(".")}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    "A folder with the contents of a wheel, built from a copy of the working tree."
    source, folder = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("unpacked")
    shutil.copytree(ROOT / "hicem", source / "hicem")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run(source, sys.executable, "-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')")
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder


def test_the_wheel_holds_every_file_of_the_package_and_its_licence(unpacked):
    (metadata,) = unpacked.glob("*.dist-info")
    assert files(unpacked / "hicem") == files(ROOT / "hicem")
    assert {path.name for path in unpacked.iterdir()} == {"hicem", metadata.name}
    assert "licenses/LICENSE" in files(metadata)


SERVE = """
import pathlib, sys
sys.path.append(sys.argv[1])
from synthetic_study import synthetic_study
from hicem.study.app import create_app
app = create_app(synthetic_study(pathlib.Path(sys.argv[2])))
print(app.root_path, *(app.test_client().get(page).status_code for page in ("/", "/style.css", "/keys.js")))
"""


def test_the_wheel_serves_a_study_with_its_own_pages(unpacked, tmp_path):
    printed = run(unpacked, sys.executable, "-B", "-c", SERVE, ROOT / "tests", tmp_path)
    assert printed.strip() == f"{unpacked / 'hicem' / 'study'} 200 200 200"


def test_only_the_paper_and_the_website_read_the_checkout(unpacked):
    modules = [path for path in unpacked.glob("hicem/**/*.py") if path.name != "_modidx.py"]
    readers = [path for path in modules if "project_root" in path.read_text("utf-8")]
    assert {path.relative_to(unpacked).parts[1] for path in readers} == {"paper", "website"}


def installed_with(requirements):
    "The distributions that installing `requirements` brings, without extras."
    names, pending = set(), list(requirements)
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            names.add(name)
            pending += requires(name) or []
    return names


def test_the_dependencies_cover_the_imports_and_bring_no_extras(unpacked):
    installed = installed_with(PathDistribution(next(unpacked.glob("*.dist-info"))).requires)
    available = {path.parts[0].partition(".")[0] for name in installed for path in distribution(name).files}
    imported = set()
    for path in unpacked.glob("hicem/**/*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert imported - available - sys.stdlib_module_names == {"hicem"}
    assert available & set(EXTRAS) == set()


def test_the_wheel_imports_and_runs_the_readme_without_extras(unpacked):
    hide_extras = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))"
    # Without a download, pixels stand in for SigLIP and file names for its words. `make packaging` has both.
    offline = readme_example(ROOT).replace('"siglip"', '"pixels", cache=False')
    offline = offline.replace("images=paths", "texts=[path.stem for path in paths]")
    script = "\n".join([hide_extras, IMPORT_EVERYTHING, "print(hicem.__file__)", offline])
    assert run(unpacked, sys.executable, "-B", "-c", script).startswith(str(unpacked))


@pytest.mark.parametrize(
    ("package", "version", "fault"),
    [
        ("sentence-transformers", "5.1", "runs the code in a local model's folder"),
        ("filelock", "3.12", "lets two writers in once a lock's file is unlinked"),
        ("pillow", "10.1", "stretches each 16-bit PNG by itself"),
        ("torch", "2.9", "has no MPS kernel for unique along a dimension"),
    ],
)
def test_no_version_with_a_known_fault_may_be_installed(package, version, fault):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    (allowed,) = (own.specifier for own in map(Requirement, listed) if own.name == package)
    assert version not in allowed, f"{package} {version} {fault}."
