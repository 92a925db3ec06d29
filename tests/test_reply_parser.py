import shutil
import subprocess
from pathlib import Path

from helpers import require
from innolab.programs import compiler


def test_properties_hold_under_the_sanitizers(tmp_path):
    program = tmp_path / "properties"
    sources = [Path(__file__).with_name("reply_properties.c"), compiler.SOURCES / "reply.c"]
    flags = [
        *compiler.FLAGS,
        "-g",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        f"-I{compiler.SOURCES}",
    ]
    # conda's compiler may come without the sanitizers' libraries, so the system's goes first.
    cc = shutil.which("cc", path="/usr/bin") or shutil.which("cc")
    require(not cc and "no C compiler")
    subprocess.run([cc, *flags, "-o", program, *sources], check=True)
    for seed in "123":
        done = subprocess.run([program, seed], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "all properties hold\n"), done.stderr
