"""`save` is atomic: after any failure, the file holds either the old model or the new model."""

import errno
import os
import signal
import stat
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import ppcrs
from tests.helpers import make_blobs, run_python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(scope="module")
def old_model():
    """A PPC model, which is searched in place when mapped, and which spans several pages."""
    return ppcrs.PPCClassifier(10, random_state=0).fit(*make_blobs(1000)).model_


@pytest.fixture(scope="module")
def new_model_path(tmp_path_factory):
    """The path of a model file of 8 MB, which takes long enough to write to be interrupted."""
    X, path = np.random.default_rng(0).random((20_000, 50)), tmp_path_factory.mktemp("new") / "new"
    ppcrs.KNeighborsClassifier(algorithm="brute").fit(X, X[:, 0] > 0.5).save(path)
    return path


@pytest.fixture
def path(old_model, tmp_path):
    old_model.save(tmp_path / "model.ppcrs")
    return tmp_path / "model.ppcrs"


@contextmanager
def start_python(code, *arguments):
    """Run `code` in a new interpreter with piped stdin and stdout, and kill it on exit."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(code), *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def assert_only_file_holds(path, model):
    """Assert that `path` holds `model`, and that its directory contains no other file."""
    assert path.read_bytes() == model.to_bytes()
    assert list(path.parent.iterdir()) == [path]


def has_partial_file_open(child, directory, final_size):
    """Return whether `child` has a partly written file open in `directory`."""
    for descriptor in Path(f"/proc/{child.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if (
                descriptor.readlink().parent == directory
                and 0 < descriptor.stat().st_size < final_size
            ):
                return True
    return False


@linux_only
def test_sigkill_during_save_leaves_complete_file_and_no_temp_file(old_model, path, new_model_path):
    code = """
        import sys, ppcrs
        model = ppcrs.load(sys.argv[2])
        print("ready")
        while True:
            model.save(sys.argv[1])
    """
    with start_python(code, path, new_model_path) as child:
        assert child.stdout.readline() == "ready\n"
        while True:
            assert child.poll() is None
            if has_partial_file_open(child, path.parent, new_model_path.stat().st_size):
                child.send_signal(signal.SIGSTOP)
                os.waitpid(child.pid, os.WUNTRACED)
                if has_partial_file_open(child, path.parent, new_model_path.stat().st_size):
                    break
                child.send_signal(signal.SIGCONT)
        # An earlier call of `save` may have completed, so the file can hold either model.
        before = path.read_bytes()
        assert before in (old_model.to_bytes(), new_model_path.read_bytes())
    assert child.returncode == -signal.SIGKILL
    assert_only_file_holds(path, ppcrs.Model.from_bytes(before))


@pytest.mark.parametrize("missing_bytes", [1, 4_000_000])
def test_file_size_limit_leaves_old_file_and_no_temp_file(
    old_model, path, new_model_path, missing_bytes
):
    code = """
        import resource, sys, ppcrs
        model = ppcrs.load(sys.argv[2])
        resource.setrlimit(resource.RLIMIT_FSIZE, [model.nbytes - int(sys.argv[3])] * 2)
        try:
            model.save(sys.argv[1])
        except OSError as error:
            print(error)
    """
    output = run_python(code, path, new_model_path, missing_bytes)
    assert output == f"[Errno {errno.EFBIG}] File too large: '{path}'"
    assert_only_file_holds(path, old_model)


@linux_only
def test_full_disk_leaves_old_file_and_no_temp_file(old_model, new_model_path, tmp_path):
    # The mount is in a private namespace, and disappears when the shell exits.
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && read end'
    command = ["sh", "-c", 'exec unshare --map-root-user --mount sh -c "$0" "$1"', script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        if not shell.stdout.readline():
            pytest.skip("mounting is not allowed")
        path = Path(f"/proc/{shell.pid}/root{tmp_path}/model.ppcrs")
        old_model.save(path)
        with pytest.raises(OSError, match=r"No space left on device: .*model\.ppcrs") as exc_info:
            ppcrs.load(new_model_path).save(path)
        assert exc_info.value.errno == errno.ENOSPC
        assert_only_file_holds(path, old_model)


def test_save_does_not_affect_process_that_mapped_old_file(old_model, path):
    code = """
        import sys, ppcrs
        model = ppcrs.load(sys.argv[1], mmap=True)
        print("mapped")
        input()
        print(model.predict_proba([[3] * 5]).tolist(), model.to_bytes().hex())
    """
    small_model = ppcrs.PPCClassifier().fit([[0], [1]], [0, 1]).model_
    with start_python(code, path) as child:
        assert child.stdout.readline() == "mapped\n"
        small_model.save(path)
        output = child.communicate("\n")[0]
    assert output == f"{old_model.predict_proba([[3] * 5]).tolist()} {old_model.to_bytes().hex()}\n"
    assert_only_file_holds(path, small_model)


def test_save_uses_default_mode_for_new_file_and_preserves_existing_mode_and_owner(old_model, path):
    path.with_name("reference").touch()
    assert path.stat().st_mode == path.with_name("reference").stat().st_mode
    path.chmod(0o600)
    with suppress(OSError):
        os.chown(path, 1234, 5678)
    before = path.stat()
    old_model.save(path)
    after = path.stat()
    assert (stat.S_IMODE(after.st_mode), after.st_ino != before.st_ino) == (0o600, True)
    assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)


@pytest.mark.parametrize("target_exists", [False, True])
def test_save_preserves_symlink_and_replaces_target(old_model, tmp_path, target_exists):
    link, next_link, target = tmp_path / "link", tmp_path / "next", tmp_path / "store" / "target"
    target.parent.mkdir()
    link.symlink_to(next_link)
    next_link.symlink_to("store/target")
    if target_exists:
        target.write_text("earlier")
    old_model.save(link)
    assert (link.is_symlink(), next_link.is_symlink()) == (True, True)
    assert_only_file_holds(target, old_model)


@pytest.mark.parametrize(
    ("name", "error_code"),
    [("loop", errno.ELOOP), (".", errno.EISDIR), ("absent/model", errno.ENOENT)],
)
def test_save_to_invalid_path_raises_os_error_with_filename_and_writes_nothing(
    old_model, tmp_path, name, error_code
):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=os.strerror(error_code)) as exc_info:
        old_model.save(tmp_path / name)
    assert exc_info.value.filename == str(tmp_path / name)
    assert [entry.is_symlink() for entry in tmp_path.iterdir()] == [True]


@linux_only
@pytest.mark.parametrize("mode", ["ab", "wb"])
@pytest.mark.parametrize("device", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "/dev/stderr"])
def test_save_to_redirected_stream_writes_in_order_without_replacing_file(
    old_model, path, device, mode
):
    code = "import os, sys, ppcrs; ppcrs.load(sys.argv[1]).save(sys.argv[2]); os.write(1, b'end')"
    with path.with_name("log").open(mode, buffering=0) as log:
        log.write(b"start")
        subprocess.run(
            [sys.executable, "-c", code, path, device], stdout=log, stderr=log, check=True
        )
    assert path.with_name("log").read_bytes() == b"start" + old_model.to_bytes() + b"end"


@linux_only
def test_save_to_open_file_descriptor_appends(old_model, tmp_path):
    with (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(b"start")
        old_model.save(f"/dev/fd/{log.fileno()}")
    assert (tmp_path / "log").read_bytes() == b"start" + old_model.to_bytes()


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("command_line", ["predict m.ppcrs iris", "reduce iris"])
def test_command_with_stdout_as_output_appends_only_result(run_cli, command_line):
    run_cli("fit iris --method knn -o m.ppcrs")
    run_cli(f"{command_line} -o expected")
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        arguments = [sys.executable, "-m", "ppcrs", *command_line.split(), "-o", "/dev/stdout"]
        subprocess.run(arguments, stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + Path("expected").read_text()


@pytest.mark.slow
@linux_only
def test_fit_command_with_stdout_as_output_writes_only_model(tmp_path):
    with (tmp_path / "m.ppcrs").open("wb") as file:
        arguments = ["fit", "iris", "--method", "knn", "-o", "/dev/stdout"]
        subprocess.run([sys.executable, "-m", "ppcrs", *arguments], stdout=file, check=True)
    assert ppcrs.load(tmp_path / "m.ppcrs").n_features_in_ == 4
