import pytest

from sidecar.audit.event import ResponseStatus
from sidecar.authn.users import refuses_impersonation

FLUNDER = 'flunders.wardle.example.com "a" is forbidden: User "ana" cannot'


@pytest.mark.parametrize(
    ("code", "message", "refused"),
    [
        (403, 'users "bob" is forbidden: User "ana" cannot impersonate resource "users"', True),
        (
            403,
            r'groups "a \" b" is forbidden: User "ana" cannot impersonate:user-info resource "groups"',
            True,
        ),
        (403, f'{FLUNDER} impersonate-on:user-info:get resource "flunders"', True),
        (403, 'flunders is forbidden: User "ana" cannot impersonate-on:serviceaccount:list resource', True),
        (403, 'forbidden: User "ana" cannot impersonate-on:user-info:get path "/metrics"', True),
        (403, "", True),
        (403, f'{FLUNDER} get resource "flunders"', False),
        (403, r'users "forbidden: User \"a\" cannot impersonate " is forbidden: User "b" cannot get', False),
        (422, f"{FLUNDER} impersonate resource", False),
    ],
)
def test_only_the_servers_own_words_count_as_a_refusal(code, message, refused):
    assert refuses_impersonation(ResponseStatus(metadata={}, code=code, message=message)) == refused
