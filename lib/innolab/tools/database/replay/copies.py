"""A tape that can be altered without altering the one that it came from."""

import shutil
from collections.abc import Iterable
from dataclasses import replace

from innolab.tools.database.replay.scratch import ScratchFile
from innolab.tools.database.replay.tape import Tape


def with_own_steps(tape: Tape) -> Tape:
    new = replace(tape, steps_file=ScratchFile())
    shutil.copyfile(tape.steps_file.path, new.steps_file.path)
    return new


def with_texts(tape: Tape, texts: Iterable[tuple[int, str]]) -> Tape:
    """With other texts for some of its steps."""
    new = replace(with_own_steps(tape), text_file=ScratchFile())
    shutil.copyfile(tape.text_file.path, new.text_file.path)
    steps = new.steps()
    with new.text_file.path.open("ab") as file:
        for step, sql in texts:
            steps["text_at"][step] = file.tell()
            steps["size"][step] = file.write(sql.encode(errors="surrogateescape"))
    return new
