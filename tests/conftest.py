import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("LUNGTMB_TEST_DATA")
    if not folder:
        pytest.skip("set LUNGTMB_TEST_DATA to the folder of public data to run this test")
    return Path(folder).resolve()
