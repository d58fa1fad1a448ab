//! Estimates what a protobuf message takes once decoded, from its bytes as they pass.
//!
//! Two bytes on the wire are enough for an empty item of a repeated field, which decodes to a whole struct.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message as _;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

/// More than the largest struct of a request, or a map's first node.
const MESSAGE_BYTES: usize = 512;
/// A string's header, its smallest allocation, and the slack of a list of them.
const STRING_BYTES: usize = 64;
/// One byte of a packed field can be a whole number.
const NUMBER_BYTES: usize = 8;
/// prost refuses to go deeper.
const DEEPEST: usize = 100;
/// Where a forwarded call has its request.
const ENVELOPE_BODY: u64 = 2;

/// What is in a length-delimited field.
#[derive(Clone, Copy, Debug)]
enum Content {
    Message(Shape),
    Text,
    Numbers,
    /// Bytes, which share the message's buffer, or an unknown field, which is skipped.
    Opaque,
}

/// A type of message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape(usize);

#[derive(Default)]
struct Contract {
    /// By shape, each with its number.
    fields: Vec<Vec<(u64, Content)>>,
    /// By the last segment of an RPC's path.
    requests: HashMap<String, Shape>,
    envelopes: HashMap<String, Shape>,
}

static CONTRACT: LazyLock<Contract> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(berth_proto::FILE_DESCRIPTOR_SET).expect("the build wrote it").file;
    let mut messages = Vec::new();
    files.iter().for_each(|file| name_all(&format!(".{}", file.package()), &file.message_type, &mut messages));
    let shapes: HashMap<&str, Shape> = messages.iter().zip(0..).map(|((name, _), at)| (&**name, Shape(at))).collect();

    let mut contract = Contract::default();
    for (_, message) in &messages {
        let fields = message.field.iter().map(|field| {
            let content = match field.r#type() {
                Type::Message => Content::Message(shapes[field.type_name()]),
                Type::String => Content::Text,
                Type::Bytes => Content::Opaque,
                _ => Content::Numbers,
            };
            (field.number() as u64, content)
        });
        contract.fields.push(fields.collect());
    }
    for method in files.iter().flat_map(|file| &file.service).flat_map(|service| &service.method) {
        let request = shapes[method.input_type()];
        contract.requests.insert(method.name().into(), request);
        if !method.client_streaming() {
            contract.envelopes.insert(method.name().into(), Shape(contract.fields.len()));
            contract.fields.push([(ENVELOPE_BODY, Content::Message(request))].into());
        }
    }
    contract
});

fn name_all<'a>(scope: &str, messages: &'a [DescriptorProto], named: &mut Vec<(String, &'a DescriptorProto)>) {
    for message in messages {
        let name = format!("{scope}.{}", message.name());
        name_all(&name, &message.nested_type, named);
        named.push((name, message));
    }
}

impl Shape {
    /// Of the RPC with this name.
    pub(super) fn of_request(name: &str) -> Option<Self> {
        CONTRACT.requests.get(name).copied()
    }

    /// Of the call with this name as another replica forwards it, if it is an RPC's own request.
    pub(super) fn of_envelope(name: &str) -> Option<Self> {
        CONTRACT.envelopes.get(name).copied()
    }
}

/// Follows one message. It leaves it to the decoder to refuse one that is malformed.
pub(super) struct Scanner {
    /// The messages that have begun, each with the position where it ends.
    open: Vec<(Shape, usize)>,
    position: usize,
    /// Bytes to pass over before the next varint.
    skip: usize,
    expected: Varint,
    /// The bits so far of the varint being read, and how many they are.
    partial: (u64, u32),
    decoded: usize,
}

#[derive(Clone, Copy)]
enum Varint {
    Key,
    Value,
    Length(Content),
}

impl Scanner {
    pub(super) fn new(shape: Shape, length: usize) -> Self {
        Self { open: vec![(shape, length)], position: 0, skip: 0, expected: Varint::Key, partial: (0, 0), decoded: 0 }
    }

    /// What the bytes so far take once decoded, besides their buffer.
    pub(super) fn decoded(&self) -> usize {
        self.decoded
    }

    pub(super) fn scan(&mut self, mut data: &[u8]) {
        loop {
            let skipped = self.skip.min(data.len());
            let Some((&byte, rest)) = data[skipped..].split_first() else {
                (self.skip, self.position) = (self.skip - skipped, self.position + skipped);
                return;
            };
            (data, self.skip, self.position) = (rest, 0, self.position + skipped + 1);
            let (bits, count) = self.partial;
            let value = bits | u64::from(byte & 0x7f).unbounded_shl(count);
            self.partial = (value, count.saturating_add(7));
            if byte < 0x80 {
                self.partial = (0, 0);
                self.expected = self.read(value);
            }
        }
    }

    fn read(&mut self, value: u64) -> Varint {
        match self.expected {
            Varint::Key => {
                while self.open.pop_if(|(_, end)| *end < self.position).is_some() {}
                let fields = self.open.last().map_or(&[][..], |(shape, _)| &CONTRACT.fields[shape.0]);
                let field = fields.iter().find(|(number, _)| *number == value >> 3);
                match value & 7 {
                    0 => {
                        self.decoded += NUMBER_BYTES;
                        return Varint::Value;
                    }
                    2 => return Varint::Length(field.map_or(Content::Opaque, |(_, content)| *content)),
                    1 => self.skip = 8,
                    5 => self.skip = 4,
                    // The fields of a group count as those of the message around it, which is never too little.
                    _ => {}
                }
            }
            Varint::Value => {}
            Varint::Length(content) => {
                let left = self.open.last().map_or(0, |(_, end)| end.saturating_sub(self.position));
                let length = usize::try_from(value).map_or(left, |length| length.min(left));
                self.skip = length;
                self.decoded += match content {
                    Content::Message(shape) if self.open.len() <= DEEPEST => {
                        self.skip = 0;
                        self.open.push((shape, self.position + length));
                        MESSAGE_BYTES
                    }
                    Content::Text => STRING_BYTES + length,
                    Content::Numbers => NUMBER_BYTES * length,
                    Content::Message(_) | Content::Opaque => 0,
                };
            }
        }
        Varint::Key
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::{Gang, ListPodsRequest, Manifest, PodSet, ScheduleRequest};
    use berth_runtime::peer::proto::Envelope;

    use super::*;

    fn decoded(shape: Option<Shape>, message: &[u8], chunk: usize) -> usize {
        let mut scanner = Scanner::new(shape.unwrap(), message.len());
        message.chunks(chunk).for_each(|chunk| scanner.scan(chunk));
        scanner.decoded()
    }

    fn request() -> Vec<u8> {
        let set = PodSet { count: 300, requests: [("cpu".into(), "1".into())].into(), ..Default::default() };
        let gang = Gang { pod_sets: [vec![PodSet::default(); 100], vec![set]].concat(), ..Default::default() };
        // Its content looks like empty pod sets.
        let manifests = vec![Manifest { content: [0x1a, 0].repeat(200).into(), ..Default::default() }];
        ScheduleRequest { manifests, gangs: vec![gang; 2], request_id: "id".into(), ..Default::default() }
            .encode_to_vec()
    }

    #[test]
    fn every_nested_item_counts_however_the_bytes_are_split() {
        let gang = (1 + 101 + 1) * MESSAGE_BYTES + NUMBER_BYTES + 2 * STRING_BYTES + "cpu1".len();
        let expected = MESSAGE_BYTES + 2 * gang + STRING_BYTES + "id".len();
        for chunk in 1..=request().len() {
            assert_eq!(decoded(Shape::of_request("Schedule"), &request(), chunk), expected, "in chunks of {chunk}");
        }
    }

    #[test]
    fn packed_numbers_and_forwarded_requests_count_too() {
        let listing = ListPodsRequest { states: vec![1; 1000], ..Default::default() }.encode_to_vec();
        assert_eq!(decoded(Shape::of_request("ListPods"), &listing, 7), 1000 * NUMBER_BYTES);
        let envelope = Envelope { cluster: "east".into(), body: request().into() }.encode_to_vec();
        let direct = decoded(Shape::of_request("Schedule"), &request(), 7);
        assert_eq!(decoded(Shape::of_envelope("Schedule"), &envelope, 7), direct + MESSAGE_BYTES);
    }

    #[test]
    fn a_damaged_message_counts_for_at_least_what_it_decodes_to() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mut message = request();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..message.len());
                message[at] = random.u8(..);
            }
            let counted = decoded(Shape::of_request("Schedule"), &message, random.usize(1..50));
            let gangs = ScheduleRequest::decode(&*message).unwrap_or_default().gangs;
            assert!(counted >= gangs.iter().map(|gang| gang.pod_sets.len() * size_of::<PodSet>()).sum());
        }
    }

    #[test]
    fn no_two_rpcs_have_the_same_name() {
        let files = FileDescriptorSet::decode(berth_proto::FILE_DESCRIPTOR_SET).unwrap().file;
        let methods = files.iter().flat_map(|file| &file.service).flat_map(|service| &service.method);
        assert_eq!(methods.count(), CONTRACT.requests.len());
    }
}
