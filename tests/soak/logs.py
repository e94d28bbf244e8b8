"""What the counter's output must show, however often it was interrupted."""

import itertools
import re
from typing import NamedTuple

from soak.job import COUNT, NODES, SAVE_EVERY

STATED_LOSS = "output is lost here"
CUT_OFF = re.compile(r"the last lines of attempt (\d+) may be lost")


class Count(NamedTuple):
    rank: int
    attempt: int
    step: int
    first: int  # the step that the attempt was restored to


def counts_in(log):
    return [Count(*map(int, found)) for found in COUNT.findall(log)]


def assert_each_worker_was_heard_once_and_in_order(counts):
    latest = {}
    for count in counts:
        worker = count.rank, count.attempt
        assert count.step == latest.get(worker, count.first) + 1, f"{count} is out of turn"
        latest[worker] = count.step


def assert_no_step_was_skipped(counts, result, notes):
    """Rank 0 saves, so its steps are the job's."""
    starts = sorted({(count.attempt, count.first) for count in counts})
    assert len(dict(starts)) == len(starts), f"the ranks of an attempt disagree: {starts}"
    firsts = [first for _, first in starts]
    assert firsts == sorted(firsts), f"a checkpoint was lost: {starts}"
    assert all(first % SAVE_EVERY == 0 for first in firsts), starts
    leads = sorted(count for count in counts if count.rank == 0)
    assert leads[-1].step == result
    heard = {count.step for count in leads}
    # A save outlasts an agent that was killed before it had read the lines just before it.
    cut_off = {int(attempt) for attempt in CUT_OFF.findall(notes)}
    for (attempt, _), (_, next_first) in itertools.pairwise(starts):
        if attempt in cut_off:
            heard |= set(range(next_first - SAVE_EVERY + 1, next_first + 1))
    assert heard >= set(range(1, result + 1)), sorted(set(range(1, result + 1)) - heard)


def assert_kept_or_its_loss_stated(streamed, log):
    """A loss is stated between the lines of that rank which are on either side of it."""
    kept = counts_in(log)
    assert len(set(kept)) == len(kept), "a line was kept twice"
    for rank in range(NODES):
        own = sorted(count for count in {*streamed, *kept} if count.rank == rank)
        turns = {count: turn for turn, count in enumerate(own)}
        expected, is_stated = 0, False
        for line in itertools.chain(log.splitlines(), [None]):
            is_stated |= line is not None and STATED_LOSS in line
            found = [len(own)] if line is None else [turns.get(one) for one in counts_in(line)]
            for turn in (turn for turn in found if turn is not None):
                assert turn >= expected, f"{line} is out of turn"
                assert turn == expected or is_stated, f"{own[expected]} to {own[turn - 1]} are gone"
                expected, is_stated = turn + 1, False
