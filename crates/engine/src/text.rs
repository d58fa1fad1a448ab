//! Bounds on what the engine says. Its messages quote the input, and a gang's message is repeated for every member.

use std::fmt::{Display, Write as _};

use crate::{Decision, Name};

/// Of a message, and of a decision's rejections together. kube-scheduler cuts its events at a quarter of this.
pub(crate) const LONGEST: usize = 4096;
/// Of text that comes in bulk, such as a verdict for each node. Ordinary messages are shorter.
pub(crate) const BRIEF: usize = 512;
/// How much one command's decisions say before the rest are kept brief.
const PER_COMMAND: usize = 16 << 20;
const ELLIPSIS: &str = "...";

pub(crate) fn abbreviate<T: AsRef<str> + From<String>>(text: T, limit: usize) -> T {
    match text.as_ref() {
        whole if whole.len() <= limit => text,
        whole => [&whole[..whole.floor_char_boundary(limit - ELLIPSIS.len())], ELLIPSIS].concat().into(),
    }
}

/// Joins as many items as a message has room for, without looking at the rest.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let mut text = String::new();
    for (index, item) in items.into_iter().enumerate() {
        _ = write!(text, "{}{item}", if index == 0 { "" } else { separator });
        if text.len() > LONGEST {
            break;
        }
    }
    abbreviate(text, LONGEST)
}

/// Keeps the reasons that rule out the most nodes, as many as fit in `limit` bytes. Gives how many it dropped.
pub(crate) fn keep_commonest(rejections: &mut Vec<(Name, u32)>, limit: usize) -> usize {
    rejections.sort_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
    let (all, mut bytes) = (rejections.len(), 0);
    rejections.retain(|(reason, _)| {
        bytes += reason.len();
        bytes <= limit
    });
    rejections.sort();
    all - rejections.len()
}

impl Decision {
    /// The bytes of its message and rejections.
    pub fn text_len(&self) -> usize {
        self.message.len() + self.rejections.iter().map(|(reason, _)| reason.len()).sum::<usize>()
    }

    /// `said` is the text of the command's earlier decisions, of which `previous` is the last.
    pub(crate) fn abbreviate(&mut self, said: usize, previous: Option<&Self>) {
        let limit = if said < PER_COMMAND { LONGEST } else { BRIEF };
        if self.text_len() - self.message.len() > limit {
            self.rejections = Default::default();
        }
        self.message = abbreviate(std::mem::take(&mut self.message), limit);
        if let Some(previous) = previous.filter(|previous| previous.message == self.message) {
            self.message.clone_from(&previous.message);
        }
    }
}
