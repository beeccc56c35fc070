import pytest

from depthsweep.service.config.settings import load_settings
from depthsweep.sweeps.domain.errors import BadInput


@pytest.fixture
def token_file(tmp_path, monkeypatch):
    monkeypatch.delenv("DEPTHSWEEP_TOKEN", raising=False)
    monkeypatch.setenv("DEPTHSWEEP_TOKEN_FILE", str(tmp_path / "token"))
    return tmp_path / "token"


def test_a_secret_comes_from_its_file(token_file):
    token_file.write_text("secret\n")
    assert load_settings().token.get_secret_value() == "secret"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"\n", "is empty"), (b"\xff", "not text")]
)
def test_a_bad_file_never_means_no_token(token_file, content, cause):
    if content:
        token_file.write_bytes(content)
    with pytest.raises(BadInput, match=f"DEPTHSWEEP_TOKEN_FILE: .*{cause}"):
        load_settings()


def test_a_secret_given_twice_is_refused(token_file, monkeypatch):
    token_file.write_text("one")
    monkeypatch.setenv("DEPTHSWEEP_TOKEN", "two")
    with pytest.raises(BadInput, match="only one"):
        load_settings()


@pytest.mark.parametrize("address", ["box", "auto", "ray://box:10001", "box:0", "box:65536", ":1"])
def test_rays_address_must_be_a_host_and_a_port(address):
    with pytest.raises(BadInput, match=r"DEPTHSWEEP_RAY_ADDRESS: .* HOST:PORT"):
        load_settings(ray_address=address)
