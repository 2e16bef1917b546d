"""What a stored run was made of cannot change without a new revision or edition. `golden.py` records them.

Training has no digest, as its last digits differ between machines: `test_archives.py` holds its losses.
"""

import pytest

from tests.released.golden import edition, recorded, stage_outputs
from touchstone_pipeline.packaged import LATEST_EDITION


@pytest.mark.slow
def test_a_stage_that_gives_another_output_has_another_revision(tmp_path):
    made = stage_outputs(tmp_path)
    assert {name: recorded()["stages"].get(name) for name in made} == made, (
        "add a line to the stage's `revisions`, and run `python -m tests.released.golden`"
    )


@pytest.mark.parametrize("number", range(1, LATEST_EDITION + 1))
def test_an_edition_of_the_built_ins_stays_as_it_was(number):
    held, released = edition(number), recorded()["editions"].get(str(number), {})
    # An earlier edition lacks the built-ins that came later.
    names = held if number == LATEST_EDITION else released
    assert released == {name: held.get(name) for name in names}, (
        f"copy the former file to configs/earlier/{LATEST_EDITION}, then `python -m tests.released.golden`"
    )
