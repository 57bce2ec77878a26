//! The chart and discovery against a real API server. It has no nodes, so the test sets each pod's status.

use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::pods::{Pod, VLLM};
use super::{LONG_AGO_S, endpoint_where, listed, now_s, wait_for_completed, wait_for_targets};
use crate::support::{MockEngine, Process, Server, eventually, free_port, inferscope, repository, vllm_body};

struct RealApi {
    server: Option<Process>,
    arguments: String,
    _etcd: Process,
    port: u16,
    folder: TempDir,
}

impl RealApi {
    async fn start() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let key = Command::new("openssl").args(["genrsa", "2048"]).output().unwrap().stdout;
        std::fs::write(folder.path().join("accounts.key"), key).unwrap();
        std::fs::write(folder.path().join("tokens.csv"), "admin-token,admin,admin,system:masters\n").unwrap();
        let etcd = format!(
            "--data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients} --listen-peer-urls {peers} \
             --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
        );
        let etcd = Process::spawn(Command::new("etcd").args(etcd.split_whitespace()).current_dir(&folder));
        let arguments = format!(
            "--etcd-servers {clients} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} \
             --cert-dir certs --token-auth-file tokens.csv --authorization-mode RBAC --endpoint-reconciler-type none \
             --disable-admission-plugins ServiceAccount --service-cluster-ip-range 10.96.0.0/24 \
             --service-account-issuer https://127.0.0.1:{port} --service-account-key-file accounts.key \
             --service-account-signing-key-file accounts.key"
        );
        let mut api = Self { server: None, arguments, _etcd: etcd, port, folder };
        api.write_kubeconfig("admin", json!({"token": "admin-token"}));
        api.resume().await;
        api
    }

    fn write_kubeconfig(&self, name: &str, user: Value) -> std::path::PathBuf {
        let cluster = json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": "certs/apiserver.crt"});
        let file = self.folder.path().join(name);
        super::write_kubeconfig(&file, cluster, user);
        file
    }

    async fn resume(&mut self) {
        let mut command = Command::new("kube-apiserver");
        command.args(self.arguments.split_whitespace()).current_dir(&self.folder).stdout(Stdio::null());
        self.server = Some(Process::spawn(&mut command));
        eventually("the API server", async || {
            let server = self.server.as_mut().unwrap();
            assert!(server.child.try_wait().unwrap().is_none(), "it has ended: {}", server.log());
            self.try_run("kubectl get namespace default", &[]).ok()
        })
        .await;
    }

    /// Runs `kubectl` or `helm` as the admin.
    fn try_run(&self, words: &str, more: &[&str]) -> Result<String, String> {
        let mut words = words.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(more).current_dir(repository());
        let home = self.folder.path();
        let output = command.env("KUBECONFIG", home.join("admin")).env("HOME", home).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stdout) + &text(output.stderr))
        }
    }

    fn run(&self, words: &str, more: &[&str]) -> String {
        self.try_run(words, more).unwrap_or_else(|error| panic!("{words}: {error}"))
    }

    fn create(&self, pod: &Pod) {
        let file = self.folder.path().join("pod.json");
        std::fs::write(&file, pod.0.to_string()).unwrap();
        self.run("kubectl create -f", &[file.to_str().unwrap()]);
        let status = json!({"status": pod.0["status"]}).to_string();
        self.run(&format!("kubectl -n ml patch pod {} --subresource status -p", pod.name()), &[&status]);
    }

    fn delete(&self, name: &str) {
        self.run("kubectl -n ml delete pod --force", &[name]);
    }

    /// Writes a new token of the chart's service account. It is valid for as long as this Secret exists.
    fn issue_token(&self, secret: &str) {
        self.run("kubectl create secret generic", &[secret]);
        let token = self
            .run("kubectl create token inferscope --bound-object-kind Secret --bound-object-name", &[secret]);
        std::fs::write(self.folder.path().join("token"), token.trim()).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver, kubectl, helm and openssl"]
async fn the_chart_installs_and_its_permissions_are_enough_for_exact_counts() {
    let mut api = RealApi::start().await;
    api.run("kubectl create namespace ml", &[]);
    api.run("helm lint --strict deploy/helm/inferscope", &[]);
    let every_option = "namespaces={ml},ingress.enabled=true,ingress.host=scope.example.com,ingress.path=/scope,\
        ingress.tlsSecret=tls,oidc.issuer=https://id.example.com,oidc.clientId=scope,oidc.secretName=oidc,\
        oidc.adminGroups={ops},envFromSecrets={alerts},config=interval = '10s',nodeSelector.pool=system";
    api.run("helm install narrow deploy/helm/inferscope --set", &[every_option]);
    api.run("helm install inferscope deploy/helm/inferscope --set image=example.com/inferscope:1", &[]);
    let may = |account: &str, action: &str| {
        api.try_run(&format!("kubectl auth can-i {action} --as system:serviceaccount:default:{account}"), &[])
            .is_ok()
    };
    assert!(
        may("narrow-inferscope", "watch pods -n ml") && !may("narrow-inferscope", "list pods -n default")
    );
    assert!(
        ["get pods", "create pods", "list secrets", "list nodes"]
            .iter()
            .all(|action| !may("inferscope", action))
    );

    let mut engines = Vec::new();
    for _ in 0..4 {
        engines.push(MockEngine::start(vllm_body(500, LONG_AGO_S)).await);
    }
    let llm_d = |name: &str, role: &str, engine: &MockEngine| {
        let labels = format!("llm-d.ai/inference-serving=true llm-d.ai/model=qwen llm-d.ai/role={role}");
        Pod::new(name, "ghcr.io/llm-d/llm-d-cuda:v0.4").labelled(&labels).serving("metrics", engine.address)
    };
    let stack = |name: &str, image: &str, engine: &MockEngine| {
        Pod::new(name, image)
            .labelled("model=llama helm-release-name=vllm")
            .serving("container-port", engine.address)
    };
    let kserve = "app.kubernetes.io/part-of=llminferenceservice kserve.io/component=workload app.kubernetes.io/name=phi";
    api.create(&llm_d("qwen-prefill", "prefill", &engines[0]));
    api.create(&llm_d("qwen-decode", "decode", &engines[1]));
    api.create(&stack("llama-1", VLLM, &engines[2]));
    api.create(&Pod::new("phi-1", VLLM).labelled(kserve).serving("http", engines[3].address));

    api.issue_token("first");
    let kubeconfig = api.write_kubeconfig("chart", json!({"tokenFile": "token"}));
    let data = TempDir::new().unwrap();
    let mut command = inferscope();
    command.args(["serve", "--interval", "500ms", "--kubernetes", "--kubeconfig"]).arg(kubeconfig);
    let server = Server::from_command(command.env("INFERSCOPE_DATA", data.path()));
    wait_for_targets(&server, "qwen", &["qwen-decode", "qwen-prefill"]).await;
    wait_for_targets(&server, "llama", &["llama-1"]).await;
    wait_for_targets(&server, "phi", &["phi-1"]).await;
    engines.iter().for_each(|engine| engine.set(200, vllm_body(510, LONG_AGO_S)));
    // Each of the ten requests passed through both the prefill and the decode pod.
    for endpoint in ["qwen", "llama", "phi"] {
        wait_for_completed(&server, endpoint, 10).await;
    }

    let added = MockEngine::start(vllm_body(3, now_s())).await;
    api.create(&stack("llama-2", VLLM, &added));
    wait_for_completed(&server, "llama", 13).await;

    api.issue_token("second");
    api.run("kubectl delete secret first", &[]);
    api.server = None;
    added.set(200, vllm_body(4, now_s()));
    tokio::time::sleep(Duration::from_secs(60)).await;
    // The last list stays, and the restart of that engine is counted.
    assert_eq!(server.get("/readyz").await.status(), 503);
    wait_for_completed(&server, "llama", 17).await;
    api.resume().await;
    api.delete("phi-1");
    endpoint_where(&server, "phi", |entry| entry["status"] == "idle" && entry["targets"] == json!([])).await;

    // In the rolling update, the second new pod gets the address of the first old one.
    let updated = MockEngine::start(vllm_body(20, now_s())).await;
    api.create(&stack("llama-3", "vllm/vllm-openai:v0.12.0", &updated));
    api.delete("llama-1");
    wait_for_targets(&server, "llama", &["llama-2", "llama-3"]).await;
    engines[2].set(200, vllm_body(600, now_s()));
    api.create(&stack("llama-4", "vllm/vllm-openai:v0.12.0", &engines[2]));
    api.delete("llama-2");
    wait_for_targets(&server, "llama", &["llama-3", "llama-4"]).await;
    wait_for_completed(&server, "llama", 637).await;
    eventually("one note", async || (listed(&server, "llama", "notes").await.len() == 1).then_some(())).await;
    assert!(listed(&server, "llama", "incidents").await.iter().all(|incident| incident["kind"] == "restart"));

    api.run("helm uninstall inferscope", &[]);
    let mut command = inferscope();
    let token = api.run("kubectl create token narrow-inferscope", &[]);
    command
        .args(["serve", "--kubeconfig"])
        .arg(api.write_kubeconfig("narrow", json!({"token": token.trim()})));
    let refused = Server::from_command(command.env("INFERSCOPE_DATA", data.path().join("refused")));
    let refusal = "refuses to list pods in all namespaces";
    eventually("the refusal", async || refused.process.log().contains(refusal).then_some(())).await;
}
