//! Traces, metrics and logs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use berth_proto::v1::{GetPodRequest, ScheduleRequest};
use berth_tests::{
    Authority, Database, Server, ServerBuilder, cli, eventually, free_port, manifests, node, pod, repository,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use tonic::codec::CompressionEncoding;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::raw::call;

const CALLERS_SPAN: &str = "00f067aa0ba902b7";
const SCHEDULE: &str = "berth.v1.SchedulerService/Schedule";

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<ResourceSpans>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.lock().unwrap().extend(request.into_inner().resource_spans);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// With its URL.
    fn start() -> (Self, String) {
        Self::start_on("http", tonic::transport::Server::builder())
    }

    fn start_with_tls(
        authority: &Authority,
        configure: impl FnOnce(ServerTlsConfig) -> ServerTlsConfig,
    ) -> (Self, String) {
        let own = authority.issue("collector", &["127.0.0.1"]);
        let tls = configure(ServerTlsConfig::new().identity(Identity::from_pem(own.pem, own.key)));
        Self::start_on("https", tonic::transport::Server::builder().tls_config(tls).unwrap())
    }

    fn start_on(scheme: &str, server: tonic::transport::Server) -> (Self, String) {
        let (collector, incoming) = (Self::default(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
        let url = format!("{scheme}://{}", incoming.local_addr().unwrap());
        let service = TraceServiceServer::new(collector.clone()).accept_compressed(CompressionEncoding::Gzip);
        tokio::spawn(server.serve_with_incoming(service, incoming));
        (collector, url)
    }

    fn trace(&self, id: &str) -> Vec<Span> {
        let received = self.0.lock().unwrap();
        let spans = received.iter().flat_map(|resource| &resource.scope_spans).flat_map(|scope| &scope.spans);
        spans.filter(|span| hex(&span.trace_id) == id).cloned().collect()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Gives the id of the trace.
async fn schedule_in_a_trace(server: &Server, name: &str, sampled: bool) -> String {
    let trace = format!("{:032x}", fastrand::u128(1..));
    let mut request = Request::new(ScheduleRequest { manifests: manifests(pod(name)), ..Default::default() });
    let parent = format!("00-{trace}-{CALLERS_SPAN}-0{}", u8::from(sampled));
    request.metadata_mut().insert("traceparent", parent.parse().unwrap());
    server.client().scheduler().schedule(request).await.unwrap();
    trace
}

async fn stored_trace(server: &Server, name: &str) -> String {
    let history = server.history("default").await;
    history.into_iter().find(|decision| decision.pod.ends_with(name)).unwrap().provenance.unwrap().trace_id
}

/// The names from a span up to the caller's.
fn ancestry(spans: &[Span], name: &str) -> Vec<String> {
    let parent = |child: &&Span| spans.iter().find(|span| span.span_id == child.parent_span_id);
    let line: Vec<_> = std::iter::successors(spans.iter().find(|span| span.name == name), parent).collect();
    assert_eq!(hex(&line.last().expect(name).parent_span_id), CALLERS_SPAN);
    line.iter().map(|span| span.name.clone()).collect()
}

#[tokio::test]
async fn a_callers_trace_continues_through_forwarding_engine_and_commit() {
    let ((collector, url), database) = (Collector::start(), Database::fresh().await);
    let start = || Server::builder().database(&database).env("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
    let mut replicas = [start().start().await, start().env("OTEL_SERVICE_NAME", "second-replica").start().await];
    replicas[0].apply(node("a")).await;
    let traces =
        [schedule_in_a_trace(&replicas[0], "p0", true).await, schedule_in_a_trace(&replicas[1], "p1", true).await];
    let unsampled = schedule_in_a_trace(&replicas[0], "unsampled", false).await;
    replicas[0].schedule(pod("untraced")).await;
    assert_eq!([stored_trace(&replicas[0], "p0").await, stored_trace(&replicas[0], "p1").await], traces);
    let begun_by_the_server = stored_trace(&replicas[0], "untraced").await;

    // Ending sends the spans that still wait in a batch.
    for replica in &mut replicas {
        assert!(replica.stop().await.success());
    }
    for stage in ["engine", "commit"] {
        let mut lines = traces.each_ref().map(|trace| ancestry(&collector.trace(trace), stage));
        lines.sort_by_key(Vec::len);
        assert_eq!(lines, [vec![stage, SCHEDULE], vec![stage, "berth.internal.Peer", SCHEDULE]]);
    }
    assert!(collector.trace(&begun_by_the_server).iter().any(|span| span.name == "commit"));
    assert_eq!(collector.trace(&unsampled), []);
    let resources: Vec<_> = collector.0.lock().unwrap().iter().map(|spans| spans.resource.clone()).collect();
    assert!(["\"berth\"", "\"second-replica\""].iter().all(|name| format!("{resources:?}").contains(name)));
}

/// Whether a span arrives, and the server's log.
async fn exports((collector, url): (Collector, String), server: ServerBuilder) -> (bool, String) {
    let mut server = server.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).start().await;
    let trace = schedule_in_a_trace(&server, "p", true).await;
    assert!(server.stop().await.success());
    (!collector.trace(&trace).is_empty(), server.logs())
}

#[tokio::test]
async fn spans_reach_a_collector_over_tls_only_if_it_is_trusted() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let collector = || Collector::start_with_tls(&authority, |tls| tls);
    let with_roots = |roots: &Authority| Server::builder().env("SSL_CERT_FILE", roots.path());

    assert!(exports(collector(), with_roots(&authority)).await.0);
    let (arrived, log) = exports(collector(), with_roots(&stranger)).await;
    assert!(!arrived && log.contains("ExportError"), "{log}");
}

#[tokio::test]
async fn spans_can_be_compressed_and_sent_with_a_client_certificate() {
    let authority = Authority::generate();
    let collector =
        Collector::start_with_tls(&authority, |tls| tls.client_ca_root(Certificate::from_pem(authority.pem())));
    let own = authority.issue("berth", &[]);
    let server = Server::builder()
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .env("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", authority.path())
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &own.path)
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", &own.key_path);
    let (arrived, log) = exports(collector, server).await;
    assert!(arrived, "{log}");
}

#[tokio::test]
async fn with_no_exporter_a_decision_still_records_its_callers_trace() {
    let server = Server::start().await;
    server.schedule((node("a"), pod("untraced"))).await;
    let trace = schedule_in_a_trace(&server, "in-a-trace", true).await;
    assert_eq!(
        [stored_trace(&server, "in-a-trace").await, stored_trace(&server, "untraced").await],
        [trace, String::new()]
    );
}

#[tokio::test]
async fn an_absent_collector_stops_nothing_but_an_unsupported_protocol_is_refused() {
    let exporting =
        || Server::builder().env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", free_port()));
    let mut server = exporting().start().await;
    assert_eq!(server.schedule((node("a"), pod("p"))).await[0].node, "a");
    assert!(server.stop().await.success());

    let refusal = exporting().env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json").refusal().await;
    assert!(refusal.contains("OTEL_EXPORTER_OTLP_PROTOCOL") && refusal.contains("grpc"), "{refusal}");
}

#[tokio::test]
async fn an_authority_file_without_a_certificate_is_named() {
    let (file, variable) = (repository().join("README.md"), "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE");
    let address = format!("https://127.0.0.1:{}", free_port());
    let refusal = Server::builder().env("OTEL_EXPORTER_OTLP_ENDPOINT", &address).env(variable, &file).refusal().await;
    assert!(refusal.contains(variable) && refusal.contains("no PEM certificate"), "{refusal}");
    let output = cli(["get", "clusters", "--server", &address]).env("BERTH_TLS_CA", &file).run().await;
    assert!(output.stderr.contains("README.md holds no PEM certificate"), "{output:?}");
}

#[tokio::test]
async fn metrics_count_the_work_and_no_input_adds_a_series() {
    let server = Server::start().await;
    let work = async |name: &str| {
        server.schedule_in(name, (node(name), [pod("fits"), pod("too-big").gpus(1)])).await;
        server.apply_in(name, pod(name).gpus(1)).await;
        let missing = GetPodRequest { cluster: name.into(), pod: format!("{name}/missing") };
        server.client().get_pod(missing).await.unwrap_err();
        call(&server, &format!("/{name}.Service/{name}"), &[], Vec::new()).await;
    };
    let series = async |clusters: f64| {
        for (name, expected) in [
            (&*format!("berth_grpc_calls_total{{method=\"{SCHEDULE}\",code=\"OK\"}}"), clusters),
            ("berth_grpc_calls_total{method=\"berth.v1.ClusterService/GetPod\",code=\"NOT_FOUND\"}", clusters),
            ("berth_grpc_calls_total{method=\"unknown\",code=\"UNIMPLEMENTED\"}", clusters),
            ("berth_schedule_attempts_total{outcome=\"placed\"}", clusters),
            ("berth_schedule_attempts_total{outcome=\"unschedulable\"}", 2.0 * clusters),
            ("berth_queue_depth", clusters),
            ("berth_leases_held", clusters),
            ("berth_grpc_calls_in_flight", 0.0),
        ] {
            eventually(&format!("{name} is {expected}"), async || server.metric(name).await == expected).await;
        }
        let page = server.get("/metrics").await.body;
        page.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())).collect::<BTreeSet<_>>()
    };

    work("first").await;
    let before = series(1.0).await;
    work("second").await;
    work("third").await;
    assert_eq!(series(3.0).await, before);
    for stage in ["parse", "wait", "engine", "commit", "load"] {
        assert!(
            server.metric(&format!("berth_stage_duration_seconds_count{{stage=\"{stage}\"}}")).await >= 3.0,
            "{stage}"
        );
    }
}

#[tokio::test]
async fn every_line_of_a_json_log_is_an_object() {
    let mut server = Server::builder().args(["--log-format", "json"]).start().await;
    server.apply(node("a")).await;
    server.stop().await;
    let lines: Vec<serde_json::Value> =
        server.logs().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    assert!(lines.iter().any(|line| line["message"] == "listening" && line["grpc"] == server.address()), "{lines:?}");
}
