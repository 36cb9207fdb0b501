"""The wheel, the sdist and a Git clone install and work in clean virtual environments."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest

import ppcrs
from tests.helpers import ROOT, extract_code_blocks

pytestmark = pytest.mark.slow
needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a Git clone")


def run_command(*command, cwd, **environment):
    """Run `command`, assert that it succeeds, and return the `CompletedProcess`."""
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


class VirtualEnvironment:
    """A new, empty virtual environment in `directory`, which is also where its commands run."""

    def __init__(self, directory):
        self.directory = directory
        run_command(sys.executable, "-m", "venv", "--without-pip", "env", cwd=directory)
        self.bin_directory = directory / "env" / ("Scripts" if os.name == "nt" else "bin")

    def run_program(self, program, *arguments, **environment):
        executable = shutil.which(program, path=self.bin_directory)
        return run_command(executable, *arguments, cwd=self.directory, **environment)

    def run_pip(self, *arguments, **environment):
        pip_command = sys.executable, "-m", "pip", "--python", "env"
        run_command(*pip_command, *arguments, cwd=self.directory, **environment)


def build_distribution(output_directory, *arguments):
    """Run maturin with `arguments`, and return the path of the one file that it writes."""
    run_command(sys.executable, "-m", "maturin", *arguments, "--out", output_directory, cwd=ROOT)
    [path] = output_directory.iterdir()
    return path


def list_source_files(*paths):
    """Return the files under `paths` that Git does not ignore, relative to `ROOT`."""
    result = run_command(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *paths, cwd=ROOT
    )
    return {name for name in result.stdout.split("\0") if (ROOT / name).is_file()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_distribution(tmp_path_factory.mktemp("wheel"), "build")


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    return build_distribution(tmp_path_factory.mktemp("sdist"), "sdist")


@pytest.fixture(scope="module")
def repository():
    return f"git+{ROOT.resolve().as_uri()}"


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """An environment with the wheel and no extras. Later installs reuse its dependencies."""
    environment = VirtualEnvironment(tmp_path_factory.mktemp("installed"))
    environment.run_pip("install", "--no-compile", wheel)
    return environment


@pytest.fixture(scope="module")
def fast_build_env(tmp_path_factory):
    """Cargo variables for all builds but the wheel: less optimization, one target directory."""
    return {
        "CARGO_TARGET_DIR": str(tmp_path_factory.mktemp("target")),
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": "1",
        "CARGO_PROFILE_RELEASE_LTO": "off",
        "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
    }


@needs_git
def test_wheel_contains_exactly_python_sources_and_extension(wheel):
    assert wheel.name.startswith(f"ppcrs-{ppcrs.__version__}-cp314-abi3-")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = {name.removeprefix("python/") for name in list_source_files("python")}
    assert sources >= {
        "ppcrs/py.typed",
        "ppcrs/_native.pyi",
        "ppcrs/evaluation/report/template.html",
    }
    assert names ^ sources == {"ppcrs/_native.pyd" if os.name == "nt" else "ppcrs/_native.abi3.so"}


def test_wheel_metadata_declares_python_version_license_readme_and_extras(wheel):
    package = PathDistribution(zipfile.Path(wheel, f"ppcrs-{ppcrs.__version__}.dist-info/"))
    assert package.metadata["Requires-Python"] == ">=3.14"
    assert package.metadata["License-Expression"] == "MIT"
    assert package.read_text("licenses/LICENSE") == (ROOT / "LICENSE").read_text(encoding="utf-8")
    assert package.metadata["Description"].startswith("# ppcrs")
    extras = sorted(set(package.metadata.get_all("Provides-Extra")) - {"all"})
    assert f"ppcrs[{','.join(extras)}] ; extra == 'all'" in package.requires


@needs_git
def test_sdist_contains_exactly_source_files(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    crates = [path.parent for path in ROOT.glob("rust/*/Cargo.toml")]
    root_files = (
        "Cargo.toml",
        "Cargo.lock",
        "pyproject.toml",
        "LICENSE",
        "README.md",
        "CHANGELOG.md",
    )
    assert names == list_source_files("python", *crates, *root_files) | {"PKG-INFO"}


def test_wheel_predicts_with_only_numpy_installed(wheel, tmp_path):
    environment = VirtualEnvironment(tmp_path)
    environment.run_pip("install", "--no-compile", "--no-deps", wheel, "numpy")
    ppcrs.PPCClassifier().fit([[0], [9]], ["low", "high"]).save(tmp_path / "m.ppcrs")
    code = "import ppcrs; print(*ppcrs.load('m.ppcrs').predict([[8], [1]]))"
    assert environment.run_program("python", "-c", code).stdout == "high low\n"


def test_install_without_extras_fits_and_predicts_named_dataset(venv):
    data_directory = Path(os.environ.get("PPCRS_DATA", "absent")).resolve()
    name, n_rows = ("pendigits", 3498) if data_directory.is_dir() else ("digits", 360)
    for arguments in (
        ["fit", name, "--method", "ppc", "-o", "m.ppcrs"],
        ["predict", "m.ppcrs", name],
    ):
        result = venv.run_program("ppcrs", *arguments, PPCRS_DATA=str(data_directory))
    assert len(result.stdout.split()) == 1 + n_rows
    assert result.stderr.splitlines()[-1].startswith("accuracy 9")


# The two source builds share a target directory. The clone must come after the sdist: its files
# are newer, so Cargo recompiles the workspace's crates from it.
@pytest.mark.parametrize("source", ["wheel", "sdist", pytest.param("repository", marks=needs_git)])
def test_installed_package_passes_smoke_test(source, venv, fast_build_env, request):
    venv.run_pip("uninstall", "--yes", "ppcrs")
    venv.run_pip("install", "--no-cache-dir", request.getfixturevalue(source), **fast_build_env)
    venv.run_program("python", ROOT / "tests/smoke.py")


def test_rust_example_in_manual_builds_and_predicts(fast_build_env, tmp_path, monkeypatch):
    page, crate_directory = ROOT / "docs/deploying.md", tmp_path / "service"
    [dependencies], [program] = extract_code_blocks(page, "toml"), extract_code_blocks(page, "rust")
    run_command("cargo", "new", "--vcs", "none", crate_directory, cwd=tmp_path)
    manifest = (crate_directory / "Cargo.toml").read_text().partition("[dependencies]")[0]
    dependencies = dependencies.replace("../ppcrs", ROOT.resolve().as_posix())
    (crate_directory / "Cargo.toml").write_text(manifest + dependencies, encoding="utf-8")
    (crate_directory / "src/main.rs").write_text(program, encoding="utf-8")
    shutil.copy(ROOT / "Cargo.lock", crate_directory)
    monkeypatch.chdir(crate_directory)
    exec(extract_code_blocks(page, "python")[0], {})
    result = run_command("cargo", "run", "--release", cwd=crate_directory, **fast_build_env)
    assert result.stdout == "high\nlow\n"
