"""A cluster that requires certificates, set up through Dask's configuration alone."""

import datetime

import dask
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.clusters import LoopbackCluster
from tests.studies import RING

TLS = "DASK_DISTRIBUTED__COMM__TLS__"
COMMAND = ["simulate", RING, "--messages", 1e5, "--format", "csv"]


def write_certificate(file):
    """Write a self-signed certificate and its private key to `file`, and return its path."""
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=cluster")
    day = datetime.timedelta(days=1)
    identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(identifier, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(signed.public_bytes(pem) + secret)
    return str(file)


@pytest.fixture(scope="module")
def tls_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    pem = write_certificate(directory / "cluster.pem")
    env = {f"{TLS}{role}__CERT": pem for role in ("SCHEDULER", "WORKER", "CLIENT")}
    env |= {f"{TLS}CA_FILE": pem, "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    with LoopbackCluster(directory, "--protocol", "tls", env=env) as cluster:
        cluster.start_worker("secure")
        with set_dask_config(env):
            cluster.connect_client().wait_for_workers("secure")
        yield cluster.address, env


def set_dask_config(env):
    names = {name.removeprefix("DASK_").lower().replace("__", "."): env[name] for name in env}
    return dask.config.set(names)


def test_run_over_tls_gives_the_same_result(cli, tls_cluster):
    address, env = tls_cluster
    assert address.startswith("tls://")
    with set_dask_config(env):
        process = cli(*COMMAND, "--scheduler", address)
    assert (process.exit_code, process.stdout) == (0, cli(*COMMAND).stdout)


def test_client_without_the_certificate_is_rejected(cli, tls_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("netstrata.execution.cluster.connection.CONNECT_TIMEOUT", 0.5)
    address, env = tls_cluster
    ca_only = {f"{TLS}CA_FILE": env[f"{TLS}CA_FILE"]}
    wrong_certificate = ca_only | {f"{TLS}CLIENT__CERT": write_certificate(tmp_path / "other.pem")}
    plain = address.replace("tls:", "tcp:")
    for client_env, target in [
        ({}, address),
        (ca_only, address),
        (wrong_certificate, address),
        ({}, plain),
    ]:
        with set_dask_config(client_env):
            process = cli(*COMMAND, "--scheduler", target)
        assert (process.exit_code, process.stdout) == (2, "")
        assert "tls" in process.stderr
