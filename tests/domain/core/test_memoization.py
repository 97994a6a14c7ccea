import weakref

from placet.domain.core.inference import Usage
from placet.domain.core.memoization import MAX_CACHED_RESULTS, memoize_by_identity


def test_records_are_compared_by_identity_and_other_arguments_by_value():
    create_result = memoize_by_identity(lambda *arguments: object())
    usage = Usage()
    result = create_result(usage, "node")
    assert create_result(usage, "NODE".lower()) is result
    assert create_result(usage, "other") is not result
    assert create_result(Usage(), "node") is not result


def test_an_argument_is_kept_alive_until_its_result_is_evicted():
    get_input_tokens = memoize_by_identity(lambda usage: usage.input_tokens)
    usage = Usage()
    reference = weakref.ref(usage)
    get_input_tokens(usage)
    del usage
    assert reference() is not None
    for token_count in range(MAX_CACHED_RESULTS):
        assert get_input_tokens(Usage(input_tokens=token_count)) == token_count
    assert reference() is None
