//! One control plane on loopback, with Berth's chart installed, which all the tests share.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use berth_tests::{Authority, Signal, eventually, free_port, repository, scratch, supervised};
use nix::unistd::Pid;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OnceCell};

pub(crate) const CHART: &str = "deploy/helm/berth";
/// These parts of dynamic resource allocation are alpha in Kubernetes 1.34.
const GATES: &str = "DRAConsumableCapacity=true,DRADeviceTaints=true,DRAExtendedResource=true";

pub(crate) struct ControlPlane {
    home: TempDir,
    authority: Authority,
    port: u16,
    api_server_flags: Vec<String>,
    /// Each test has a runtime of its own, so these are not tokio's.
    processes: Mutex<Vec<(&'static str, Child)>>,
}

impl ControlPlane {
    pub(crate) async fn shared() -> &'static Self {
        static SHARED: OnceCell<ControlPlane> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    async fn start() -> Self {
        let (home, authority, port) = (scratch(), Authority::generate(), free_port());
        let [etcd, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let certificate = authority.issue("kubernetes", &["127.0.0.1"]);
        let folder = home.path().display().to_string();
        let (cert, key) = (certificate.path.display(), certificate.key_path.display());
        let token = format!("{:x}", fastrand::u128(..));
        fs::write(home.path().join("tokens.csv"), format!("{token},admin,admin,system:masters\n")).unwrap();
        let api_server_flags = words(&format!(
            "--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
             --tls-cert-file={cert} --tls-private-key-file={key} --token-auth-file={folder}/tokens.csv
             --authorization-mode=RBAC --service-account-issuer=https://localhost --service-account-key-file={cert}
             --service-account-signing-key-file={key} --service-cluster-ip-range=10.96.0.0/16
             --endpoint-reconciler-type=none --shutdown-watch-termination-grace-period=1s --feature-gates={GATES}
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"
        ));
        let plane = Self { home, authority, port, api_server_flags, processes: Mutex::default() };
        plane.write_kubeconfig("admin", "default", &token);

        let etcd_flags = format!(
            "--data-dir={folder}/etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd}
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        plane.spawn("etcd", &words(&etcd_flags));
        plane.start_api_server().await;
        let controllers = format!(
            "--kubeconfig={folder}/admin --secure-port=0 --leader-elect=false --feature-gates={GATES}
             --controllers=persistentvolume-binder-controller,resourceclaim-controller"
        );
        plane.spawn("kube-controller-manager", &words(&controllers));

        let values = "server.databaseSecret=database,server.accessSecret=access,agent.tokenSecret=token";
        plane.helm(&format!("install berth {CHART} --namespace berth --create-namespace --set {values}")).unwrap();
        let options = "server.enabled=false,agent.server=any:1,agent.provisioningClass=any,\
                       multikueue.enabled=true,multikueue.server=any:1";
        plane.helm(&format!("install berth-extra {CHART} --namespace berth --set {options}")).unwrap();
        for account in ["agent", "extra-agent", "extra-multikueue"] {
            let token = plane.kubectl(&format!("create token berth-{account} --namespace berth"), "").unwrap();
            plane.write_kubeconfig(account, "berth", token.trim());
        }
        plane
    }

    /// Of `admin`, or of a service account of the chart: `agent`, and with its options `extra-agent` and `extra-multikueue`.
    pub(crate) fn kubeconfig(&self, user: &str) -> PathBuf {
        self.home.path().join(user)
    }

    pub(crate) async fn client(&self) -> kube::Client {
        let file = kube::config::Kubeconfig::read_from(self.kubeconfig("admin")).unwrap();
        kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap().try_into().unwrap()
    }

    /// Standard output, or else standard error.
    pub(crate) fn kubectl(&self, arguments: &str, input: &str) -> Result<String, String> {
        self.run("kubectl", arguments, input)
    }

    pub(crate) fn helm(&self, arguments: &str) -> Result<String, String> {
        self.run("helm", arguments, "")
    }

    /// Makes a kubeconfig that is like another, but leads through a relay. Notifying that breaks its open connections.
    pub(crate) async fn relay(&self, like: &str, name: &str) -> Arc<Notify> {
        let (listener, cut) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Notify::new()));
        let (server, notified) = (format!("127.0.0.1:{}", self.port), cut.clone());
        let direct = fs::read_to_string(self.kubeconfig(like)).unwrap();
        fs::write(self.kubeconfig(name), direct.replace(&server, &listener.local_addr().unwrap().to_string())).unwrap();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, cut) = (TcpStream::connect(&server).await.unwrap(), notified.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                        // A plain close would pass for the end of a watch.
                        () = cut.notified() => near.set_zero_linger().unwrap(),
                    }
                });
            }
        });
        cut
    }

    pub(crate) fn signal_api_server(&self, signal: Signal) {
        self.signal("kube-apiserver", signal);
    }

    pub(crate) fn signal_controllers(&self, signal: Signal) {
        self.signal("kube-controller-manager", signal);
    }

    fn signal(&self, name: &str, signal: Signal) {
        let processes = self.processes.lock().unwrap();
        let (_, process) = processes.iter().rfind(|(program, _)| *program == name).unwrap();
        nix::sys::signal::kill(Pid::from_raw(process.id() as i32), signal).unwrap();
    }

    /// Open watches end cleanly, and the new server has no history to resume them from.
    pub(crate) async fn restart_api_server(&self) {
        self.signal_api_server(Signal::SIGTERM);
        eventually("the API server ends", async || {
            let mut processes = self.processes.lock().unwrap();
            let mut servers = processes.iter_mut().filter(|(program, _)| *program == "kube-apiserver");
            servers.all(|(_, server)| server.try_wait().unwrap().is_some())
        })
        .await;
        self.start_api_server().await;
    }

    async fn start_api_server(&self) {
        self.spawn("kube-apiserver", &self.api_server_flags);
        let client = self.client().await;
        eventually("the API server is ready", async || {
            if let Some((program, process)) = self.processes.lock().unwrap().last_mut() {
                let log = || fs::read_to_string(self.home.path().join(format!("{program}.log"))).unwrap();
                assert!(process.try_wait().unwrap().is_none(), "{}", log());
            }
            client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap()).await.is_ok()
        })
        .await;
    }

    fn write_kubeconfig(&self, user: &str, namespace: &str, token: &str) {
        let server = format!("https://127.0.0.1:{}", self.port);
        let cluster = json!({"server": server, "certificate-authority": self.authority.path()});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": namespace}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
        });
        fs::write(self.kubeconfig(user), config.to_string()).unwrap();
    }

    fn spawn(&self, program: &'static str, flags: &[String]) {
        let log = File::create(self.home.path().join(format!("{program}.log"))).unwrap();
        let process = self.command(program).args(flags).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let process = process.unwrap_or_else(|error| panic!("{program}: {error}; run `make test-kubernetes`"));
        self.processes.lock().unwrap().push((program, process));
    }

    fn run(&self, program: &str, arguments: &str, input: &str) -> Result<String, String> {
        let mut command = self.command(program);
        command.args(words(arguments)).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        process.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = process.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// It can find neither the developer's own cluster nor their caches.
    fn command(&self, program: &str) -> Command {
        let mut command = supervised(program).into_std();
        command.current_dir(repository()).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.home.path()).env("KUBECONFIG", self.kubeconfig("admin"));
        command
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}
