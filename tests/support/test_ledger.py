from hypothesis import given
from hypothesis import strategies as st

from sidecar.support.ledger import Account, Charge, Ledger


def fill(account, owner, step=10):
    while account.has_room(owner, step):
        account.charge(owner, step)
    return account.held_by(owner)


def test_whoever_holds_most_is_refused_first():
    account = Account(Ledger(1600))
    assert fill(account, "eve") == 800
    assert not account.has_room("eve", 10)
    assert account.has_room("bob", 800)
    assert not account.has_room("bob", 801)


def test_ten_greedy_owners_leave_room_for_another():
    account = Account(Ledger(100_000))
    shares = [fill(account, str(number)) for number in range(10)]
    assert shares == sorted(shares, reverse=True)
    assert account.has_room("ana", 5000)


def test_only_those_who_hold_little_may_overdraw_and_not_without_end():
    account = Account(ledger := Ledger(12_800), reserve=-1 / 8)
    account.charge("eve", ledger.size)
    assert not account.has_room("eve", 1)
    assert [fill(account, str(number)) for number in range(17)] == [100] * 16 + [0]


def test_an_account_leaves_its_reserve_to_the_others():
    ledger = Ledger(1000)
    watches, requests = Account(ledger, share=0.9, reserve=0.25), Account(ledger)
    assert sum(fill(watches, owner) for owner in "abc") == 750
    assert requests.has_room("a", 250)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 400), st.booleans())))
def test_whatever_is_charged_comes_back(steps):
    account = Account(ledger := Ledger(1000))
    charges = [Charge(account, owner) for owner in "aabbcc"]
    for which, size, asks in steps:
        before = ledger.free
        (charges[which].try_resize if asks else charges[which].resize)(size)
        assert not asks or ledger.free >= min(before, 0)
        assert ledger.size - ledger.free == account.held == sum(each.size for each in charges)
    for each in charges * 2:
        each.release()
    assert (ledger.free, account.held_by("a")) == (1000, 0)
