import pytest

from tests.redaction import made_up


@pytest.fixture(autouse=True)
def _same_secrets_whichever_tests_ran_before(request):
    made_up.seed(request.node.originalname)
