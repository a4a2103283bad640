"""Fail unless hicem/ is exactly what the notebooks export. The export is made in a temporary folder."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def read_modules(root: Path) -> dict[str, bytes]:
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.glob("hicem/**/*.py")}


def export_faults(root: Path) -> list[str]:
    "One line for each module under `root` that a fresh export would not give."
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(root / "settings.ini", folder)
        shutil.copytree(root / "nbs", Path(folder, "nbs"), symlinks=True)
        subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=folder, check=True)
        expected = read_modules(Path(folder))
    found, faults = read_modules(root), []
    for name in sorted(expected.keys() | found.keys()):
        if name not in expected:
            faults.append(f"{name} comes from no notebook. Delete it.")
        elif name not in found:
            faults.append(f"{name} is missing. Run nbdev_export.")
        elif found[name] != expected[name]:
            faults.append(f"{name} differs from what the notebooks export. Run nbdev_export.")
    return faults


if __name__ == "__main__":
    if faults := export_faults(Path(__file__).resolve().parents[1]):
        sys.exit("\n".join(faults))
    print("hicem/ matches the notebooks.")
