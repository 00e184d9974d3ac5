from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.queues.wire import MORE, PART, Message
from agent_reach.sidecar.adapters.queue.call import SILENCE_SECONDS, QueuedCall


@settings(derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 6)), min_size=1))
def test_only_the_first_claim_is_granted_and_only_if_it_came_in_time(claims):
    call, now = QueuedCall(deadline=5), 0
    first, first_at = claims[0]
    for claim, pause in claims:
        now += pause
        assert call.claim(claim, "inbox", now) == (claim == first and first_at < 5)


@settings(derandomize=True)
@given(st.lists(st.integers(0, 4)))
def test_parts_come_out_once_and_in_order_or_the_call_fails(numbers):
    call = QueuedCall(deadline=5)
    for number in numbers:
        call.receive(Message("id", {PART: str(number), MORE: "1"}, bytes([number])))
    taken = [part.body[0] for part in iter(call.take, None)]
    assert taken == list(range(len(taken)))
    assert call.problem or set(taken) == set(numbers)


def test_a_holder_is_given_up_only_when_it_is_silent_after_a_redelivery():
    call = QueuedCall(deadline=100)
    call.claim("first", "inbox", 0)
    call.check_holder(50, connected_since=0)
    call.claim("second", "inbox", 50)
    call.check_holder(50 + SILENCE_SECONDS, connected_since=0)
    call.check_holder(70, connected_since=69)
    assert not call.problem
    call.check_holder(70 + SILENCE_SECONDS, connected_since=69)
    assert "not run again" in call.problem
