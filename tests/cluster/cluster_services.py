"""A SeaweedFS S3 server, and a Kubernetes control plane."""

import json
import socket
import subprocess

import trustme
from cluster_catalog import until
from obstore.store import S3Store


def start(log, *command):
    with log.open("a") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, cwd=log.parent)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class ObjectStore:
    bucket, secret = "results", "s3cr3t-of-the-tests"

    def __init__(self, folder):
        self._folder = folder
        keys = {"accessKey": "tester", "secretKey": self.secret}
        identity = {"name": "tester", "credentials": [keys], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.env = {
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ENDPOINT": "http://127.0.0.1:8333",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
        }
        self.start()
        command = f"s3.bucket.create -name {self.bucket}"
        subprocess.run(["weed", "shell"], input=command, text=True, check=True, timeout=60)
        self.client.put("ready", b"")

    @property
    def client(self):
        config = {name.lower(): text for name, text in self.env.items() if "HTTP" not in name}
        return S3Store(self.bucket, config=config, client_options={"allow_http": True})

    def start(self):
        self._process = start(
            self._folder / "log",
            *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=30", "-volume.preStopSeconds=0"),
            *("-s3", "-s3.config=s3.json"),
        )
        until(lambda: is_listening(8333))

    def stop(self):
        self._process.kill()
        self._process.wait()


class ControlPlane:
    """etcd, the API server and the controllers. It has no nodes."""

    def __init__(self, folder):
        self.config = folder / "kubeconfig"
        trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.write_to_path(folder / "key")
        (folder / "tokens").write_text("token,tester,1,system:masters\n")
        cluster = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.config.write_text(json.dumps(config))
        log = folder / "log"
        self._processes = [start(log, "etcd", "--unsafe-no-fsync")]
        self._processes.append(
            start(
                log,
                *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certs"),
                *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
                *("--token-auth-file=tokens", "--endpoint-reconciler-type=none"),
                *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
                *("--service-account-issuer=https://127.0.0.1", "--enable-priority-and-fairness=0"),
                "--service-cluster-ip-range=10.0.0.0/24",
            )
        )
        until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok")
        self._processes.append(
            start(
                log,
                *("kube-controller-manager", f"--kubeconfig={self.config}", "--secure-port=0"),
                "--leader-elect=false",
                "--controllers=job,deployment,replicaset,serviceaccount,garbagecollector",
            )
        )

    def kubectl(self, *arguments, check=True):
        command = ["kubectl", f"--kubeconfig={self.config}", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def get(self, namespace, kinds):
        return json.loads(self.kubectl("-n", namespace, "get", kinds, "-o", "json"))["items"]

    def stop(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
