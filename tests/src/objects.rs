//! Fluent builders of Kubernetes objects.

use berth_proto::v1::Manifest;
use serde_json::{Value, json};

pub const GPU: &str = "nvidia.com/gpu";
const QUEUE_LABEL: &str = "berth.dev/queue";
const SCHEDULING_API: &str = "scheduling.x-k8s.io/v1alpha1";

/// A builder, a JSON object, or an array, vector or tuple of them.
pub trait Objects {
    fn into_values(self) -> Vec<Value>;
}

/// The objects as a JSON `List`.
pub fn text(objects: impl Objects) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects.into_values()}).to_string()
}

pub fn manifests(objects: impl Objects) -> Vec<Manifest> {
    vec![berth_client::manifest("test.json", text(objects))]
}

impl Objects for Value {
    fn into_values(self) -> Vec<Value> {
        vec![self]
    }
}

impl<T: Objects> Objects for Vec<T> {
    fn into_values(self) -> Vec<Value> {
        self.into_iter().flat_map(T::into_values).collect()
    }
}

impl<T: Objects, const N: usize> Objects for [T; N] {
    fn into_values(self) -> Vec<Value> {
        Vec::from(self).into_values()
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Objects),*> Objects for ($($part,)*) {
            fn into_values(self) -> Vec<Value> {
                [$(self.$index.into_values()),*].concat()
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

macro_rules! builders {
    ($($builder:ident),*) => {$(
        impl $builder {
            /// Sets the field at a JSON pointer, such as `/spec/nodeSelector/zone`, making its parents as needed.
            pub fn set(mut self, pointer: &str, value: impl Into<Value>) -> Self {
                *field(&mut self.object, pointer) = value.into();
                self
            }

            pub fn label(mut self, key: &str, value: &str) -> Self {
                self.object["metadata"]["labels"][key] = value.into();
                self
            }

            pub fn annotation(mut self, key: &str, value: &str) -> Self {
                self.object["metadata"]["annotations"][key] = value.into();
                self
            }

            pub fn uid(self, uid: &str) -> Self {
                self.set("/metadata/uid", uid)
            }
        }
    )*};
}
builders!(Node, Pod, Gang, Quota, Queue);

fn field<'a>(object: &'a mut Value, pointer: &str) -> &'a mut Value {
    pointer.split('/').skip(1).fold(object, |parent, step| match step.parse::<usize>() {
        Ok(index) if parent.is_array() => &mut parent[index],
        _ => &mut parent[step.replace("~1", "/")],
    })
}

fn push(object: &mut Value, pointer: &str, item: Value) {
    match field(object, pointer) {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Node {
    object: Value,
}

/// With 64 CPUs, 256 GiB and room for 110 pods.
pub fn node(name: &str) -> Node {
    let status = json!({"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"}});
    let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status});
    Node { object }.label("kubernetes.io/hostname", name)
}

impl Node {
    pub fn resource(mut self, name: &str, quantity: &str) -> Self {
        self.object["status"]["allocatable"][name] = quantity.into();
        self
    }

    pub fn cpu(self, quantity: &str) -> Self {
        self.resource("cpu", quantity)
    }

    pub fn memory(self, quantity: &str) -> Self {
        self.resource("memory", quantity)
    }

    pub fn gpus(self, count: u32) -> Self {
        self.resource(GPU, &count.to_string())
    }

    /// With the effect NoSchedule.
    pub fn taint(mut self, key: &str) -> Self {
        push(&mut self.object, "/spec/taints", json!({"key": key, "effect": "NoSchedule"}));
        self
    }
}

impl Objects for Node {
    fn into_values(self) -> Vec<Value> {
        vec![self.object]
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Pod {
    object: Value,
}

/// In the namespace `default`, with one container that asks for nothing.
pub fn pod(name: &str) -> Pod {
    let spec = json!({"containers": [{"name": "main", "image": "work"}]});
    Pod { object: json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}) }
        .namespace("default")
}

impl Pod {
    pub fn namespace(self, namespace: &str) -> Self {
        self.set("/metadata/namespace", namespace)
    }

    /// Sets both the request and the limit.
    pub fn resource(mut self, name: &str, quantity: &str) -> Self {
        for kind in ["requests", "limits"] {
            self.object["spec"]["containers"][0]["resources"][kind][name] = quantity.into();
        }
        self
    }

    pub fn cpu(self, quantity: &str) -> Self {
        self.resource("cpu", quantity)
    }

    pub fn memory(self, quantity: &str) -> Self {
        self.resource("memory", quantity)
    }

    pub fn gpus(self, count: u32) -> Self {
        self.resource(GPU, &count.to_string())
    }

    pub fn priority(self, priority: i32) -> Self {
        self.set("/spec/priority", priority)
    }

    pub fn group(self, group: &str) -> Self {
        self.label("scheduling.x-k8s.io/pod-group", group)
    }

    pub fn queue(self, queue: &str) -> Self {
        self.label(QUEUE_LABEL, queue)
    }

    /// Its entry has the claim's name.
    pub fn claim(mut self, name: &str) -> Self {
        push(&mut self.object, "/spec/resourceClaims", json!({"name": name, "resourceClaimName": name}));
        self
    }

    /// Its entry has the template's name.
    pub fn claim_from(mut self, template: &str) -> Self {
        let entry = json!({"name": template, "resourceClaimTemplateName": template});
        push(&mut self.object, "/spec/resourceClaims", entry);
        self
    }

    /// The run time that it declares.
    pub fn runs_for(self, seconds: u32) -> Self {
        self.set("/spec/activeDeadlineSeconds", seconds)
    }

    /// As observed on a node.
    pub fn on(self, node: &str) -> Self {
        self.set("/spec/nodeName", node)
    }

    pub fn phase(self, phase: &str) -> Self {
        self.set("/status/phase", phase)
    }

    pub fn tolerate(mut self, key: &str) -> Self {
        push(&mut self.object, "/spec/tolerations", json!({"key": key, "operator": "Exists"}));
        self
    }
}

impl Objects for Pod {
    fn into_values(self) -> Vec<Value> {
        vec![self.object]
    }
}

/// A PodGroup and its members. Its minimum is all of them, unless one is given.
#[derive(Clone, Debug)]
#[must_use]
pub struct Gang {
    object: Value,
    sets: Vec<(u32, Pod)>,
}

pub fn gang(name: &str) -> Gang {
    let object = json!({"apiVersion": SCHEDULING_API, "kind": "PodGroup", "metadata": {"name": name}});
    Gang { object, sets: Vec::new() }.namespace("default")
}

impl Gang {
    pub fn namespace(self, namespace: &str) -> Self {
        self.set("/metadata/namespace", namespace)
    }

    /// Adds copies of a pod, named `<gang>-<pod>-<index>`.
    pub fn members(mut self, count: u32, template: Pod) -> Self {
        self.sets.push((count, template));
        self
    }

    pub fn queue(self, queue: &str) -> Self {
        self.label(QUEUE_LABEL, queue)
    }

    pub fn min_member(self, count: i32) -> Self {
        self.set("/spec/minMember", count)
    }

    pub fn pods(&self) -> Vec<Pod> {
        let metadata = |object: &Value, field| object["metadata"][field].as_str().unwrap().to_owned();
        let (group, namespace) = (metadata(&self.object, "name"), metadata(&self.object, "namespace"));
        let member = |template: &Pod, index| {
            let name = format!("{group}-{}-{index}", metadata(&template.object, "name"));
            template.clone().set("/metadata/name", name).namespace(&namespace).group(&group)
        };
        self.sets.iter().flat_map(|(count, template)| (0..*count).map(|index| member(template, index))).collect()
    }
}

impl Objects for Gang {
    fn into_values(mut self) -> Vec<Value> {
        let pods = self.pods();
        let minimum = field(&mut self.object, "/spec/minMember");
        if minimum.is_null() {
            *minimum = pods.len().into();
        }
        (self.object, pods).into_values()
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Quota {
    object: Value,
}

/// The ElasticQuota of a namespace.
pub fn quota(namespace: &str) -> Quota {
    let metadata = json!({"name": "quota", "namespace": namespace});
    Quota { object: json!({"apiVersion": SCHEDULING_API, "kind": "ElasticQuota", "metadata": metadata, "spec": {}}) }
}

impl Quota {
    pub fn min_gpus(mut self, count: u32) -> Self {
        self.object["spec"]["min"][GPU] = count.to_string().into();
        self
    }

    pub fn max_gpus(mut self, count: u32) -> Self {
        self.object["spec"]["max"][GPU] = count.to_string().into();
        self
    }
}

impl Objects for Quota {
    fn into_values(self) -> Vec<Value> {
        vec![self.object]
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Queue {
    object: Value,
}

pub fn queue(name: &str) -> Queue {
    Queue { object: json!({"apiVersion": "berth.dev/v1", "kind": "Queue", "metadata": {"name": name}, "spec": {}}) }
}

impl Queue {
    pub fn parent(self, parent: &str) -> Self {
        self.set("/spec/parent", parent)
    }

    /// `amount` is `reserved`, `deserved` or `limit`.
    pub fn gpus(self, amount: &str, count: u32) -> Self {
        let mut resource = self.object.pointer("/spec/resources/0").cloned().unwrap_or(json!({"name": GPU}));
        resource[amount] = count.to_string().into();
        self.set("/spec/resources", json!([resource]))
    }
}

impl Objects for Queue {
    fn into_values(self) -> Vec<Value> {
        vec![self.object]
    }
}
