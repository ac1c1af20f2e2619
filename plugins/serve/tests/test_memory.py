from hypothesis import given
from hypothesis import strategies as st

from rollcage_serve.memory import Memory


@given(st.lists(st.integers(0, 12)))
def test_it_holds_the_latest_entries_that_fit(sizes):
    memory = Memory(count=4, size=10)
    for key, size in enumerate(sizes):
        memory.keep(key, -key, size)
    expected = [key for key, size in enumerate(sizes) if size <= 10][-4:]
    while sum(sizes[key] for key in expected) > 10:
        del expected[0]
    assert {key: memory[key] for key in range(len(sizes)) if key in memory} == {key: -key for key in expected}
