//! The reply to Schedule, encoded straight from the engine's decisions.
//!
//! As messages, each decision's candidates are some twenty allocations, and the reply takes longer to build and encode
//! than its pods take to place. Fields may come in any order, so the candidates are written here, after the rest.

use berth_engine::{Candidate, Effects, Time};
use berth_proto::v1;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, int64};

use crate::decisions::{answered, without_candidates};

const TYPICAL_DECISION_BYTES: usize = 512;

/// Decodes to `rest` with what `answers` gives for its decisions.
pub fn encode_answers(effects: &Effects, now: Time, rest: &v1::ScheduleResponse) -> Vec<u8> {
    const DECISIONS: u32 = 1;
    const CANDIDATES: u32 = 9;
    let mut out = Vec::with_capacity(effects.answers.len() * TYPICAL_DECISION_BYTES + rest.encoded_len());
    for (decision, time) in answered(effects, now) {
        delimited(DECISIONS, &mut out, |out| {
            without_candidates(&rest.cluster, decision, time).encode_raw(out);
            decision.candidates.iter().for_each(|it| delimited(CANDIDATES, out, |out| write_candidate(it, out)));
        });
    }
    rest.encode_raw(&mut out);
    out
}

fn write_candidate(Candidate { node, total, scores }: &Candidate, out: &mut Vec<u8>) {
    // A candidate and an entry of its map both begin with a name and a number.
    let named_number = |name: &str, number: &i64, out: &mut Vec<u8>| {
        delimited(1, out, |out| out.extend_from_slice(name.as_bytes()));
        int64::encode(2, number, out);
    };
    named_number(node, total, out);
    scores.iter().for_each(|(plugin, score)| delimited(3, out, |out| named_number(plugin, score, out)));
}

/// Writes a field whose length is known only afterwards.
fn delimited(field: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    encode_key(field, WireType::LengthDelimited, out);
    out.push(0);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
        return;
    }
    let mut varint = Vec::new();
    encode_varint(length as u64, &mut varint);
    out.splice(start - 1..start, varint);
}

#[test]
fn it_decodes_to_the_same_reply_as_is_built_from_messages() {
    use berth_engine::{Answer, Decision, Key};

    let mut random = fastrand::Rng::with_seed(1);
    let mut decision = |index: u32| {
        let mut candidate = |_| {
            let scores = (0..random.usize(..12)).map(|plugin| (format!("P{plugin}").into(), random.i64(-1..2) << 40));
            let scores = scores.collect();
            Candidate { node: "n".repeat(random.usize(..254)).into(), total: random.i64(0..500), scores }
        };
        Decision {
            id: Some((7, index).into()),
            pod: Some(Key::new("team", format!("pod-{index}"))),
            candidates: (0..index % 4).map(&mut candidate).collect(),
            message: "m".repeat(index as usize * 97).into(),
            ..Decision::default()
        }
    };
    let decisions: Vec<_> = (0..200).map(&mut decision).collect();
    let answers = (0..199).map(Answer::Recorded).chain([Answer::Unrecorded(Box::new(decision(3)))]).collect();
    let effects = Effects { decisions, answers, ..Effects::default() };
    let rest = v1::ScheduleResponse { cluster: "east".into(), warnings: vec!["w".into()], ..Default::default() };

    let decoded = v1::ScheduleResponse::decode(&encode_answers(&effects, Time(5), &rest)[..]).unwrap();
    assert_eq!(
        decoded,
        v1::ScheduleResponse { decisions: crate::decisions::answers("east", &effects, Time(5)), ..rest }
    );
}
