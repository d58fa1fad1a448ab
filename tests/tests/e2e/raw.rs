//! Calls to any RPC by its name, so that a test can walk the descriptor.

use berth_tests::Server;
use berth_tests::raw::call_at;
use prost::Message;
use prost::encoding::{bool, bytes as nested, string};
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};
use tonic::Status;

pub(crate) struct Rpc {
    pub name: String,
    pub path: String,
    input: DescriptorProto,
}

pub(crate) fn every_rpc() -> Vec<Rpc> {
    rpcs_in(berth_proto::FILE_DESCRIPTOR_SET)
}

pub(crate) fn rpcs_in(descriptors: &[u8]) -> Vec<Rpc> {
    let files = FileDescriptorSet::decode(descriptors).unwrap().file;
    let message = |name: &str| {
        let all = files.iter().flat_map(|file| file.message_type.iter().map(move |message| (file, message)));
        all.into_iter().find(|(file, message)| name == format!(".{}.{}", file.package(), message.name())).unwrap().1
    };
    let mut rpcs = Vec::new();
    for file in &files {
        for service in &file.service {
            rpcs.extend(service.method.iter().map(|method| Rpc {
                name: method.name().to_owned(),
                path: format!("/{}.{}/{}", file.package(), service.name(), method.name()),
                input: message(method.input_type()).clone(),
            }));
        }
    }
    rpcs
}

impl Rpc {
    pub(crate) fn text_fields(&self) -> impl Iterator<Item = &str> {
        self.input.field.iter().filter(|field| field.r#type() == Type::String).map(|field| field.name())
    }

    /// A request about `cluster` that is well formed enough to reach it. `with` sets one more text field.
    pub(crate) fn request(&self, cluster: &str, with: Option<(&str, &str)>) -> Vec<u8> {
        let mut request = Vec::new();
        for field in &self.input.field {
            let tag = field.number() as u32;
            let text = match field.name() {
                name if with.is_some_and(|(field, _)| field == name) => with.unwrap().1.to_owned(),
                "cluster" => cluster.to_owned(),
                "id" => format!("{cluster}:1.0"),
                "pod" | "group" | "groups" => "default/p".to_owned(),
                "job" => "pod/default/p".to_owned(),
                "node" => "a".to_owned(),
                "queue" if field.r#type() != Type::Message => "q".to_owned(),
                other => {
                    encode_required(other, tag, &mut request);
                    continue;
                }
            };
            if field.r#type() == Type::String {
                string::encode(tag, &text, &mut request);
            }
        }
        request
    }
}

fn encode_required(field: &str, tag: u32, request: &mut Vec<u8>) {
    use berth_proto::v1::{PodGroup, PodGroupSpec, Queue};
    let configuration = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}";
    let message = match field {
        "complete" => return bool::encode(tag, &true, request),
        "manifests" => berth_tests::manifests(berth_tests::pod("p"))[0].encode_to_vec(),
        "config" => berth_client::manifest("config.yaml", configuration).encode_to_vec(),
        "components" => berth_proto::karmada::Component { replicas: 1, ..Default::default() }.encode_to_vec(),
        "pod_group" => {
            let spec = Some(PodGroupSpec { min_member: 1, ..Default::default() });
            PodGroup { group: "default/p".into(), spec, ..Default::default() }.encode_to_vec()
        }
        "queue" => Queue { name: "q".into(), ..Default::default() }.encode_to_vec(),
        _ => return,
    };
    nested::encode(tag, &message, request);
}

pub(crate) async fn call(server: &Server, path: &str, headers: &[(&'static str, &str)], message: Vec<u8>) -> Status {
    call_at(server.address(), path, headers, message.into()).await
}
