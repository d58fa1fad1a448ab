//! How much one call reads. Each is well above real use.

/// Pods in one call, those of expanded workloads included.
pub const MAX_PODS: usize = 200_000;
/// Other objects in one call.
pub const MAX_OBJECTS: usize = 500_000;
/// Maps and lists within one another.
pub const MAX_DEPTH: usize = 64;
/// Values in memory at once: those of one YAML file, or of one JSON object or list item.
pub const MAX_VALUES: usize = 10_000_000;
/// Values that the aliases of one YAML file may stand for.
pub const MAX_ALIASED_VALUES: usize = 2_000_000;
/// Bytes of text that the aliases of one YAML file may stand for.
pub(crate) const MAX_ALIASED_TEXT: usize = 32 * MAX_ALIASED_VALUES;
/// Entries of any one list or map that scheduling reads.
pub const MAX_ENTRIES: usize = 10_000;
/// Resources named in one place, and in all of a pod's containers.
pub const MAX_RESOURCES: usize = 256;
/// Entries of a pod's `resourceClaims`.
pub const MAX_CLAIMS: usize = 256;
/// Bytes of the distinct CEL selectors of one call, each of which is compiled.
pub const MAX_SELECTOR_TEXT: usize = 1 << 20;
/// Bytes of text that has no tighter rule, such as an image reference.
pub const MAX_TEXT: usize = 4096;
/// Warnings from one call. The rest are counted.
pub const MAX_WARNINGS: usize = 100;

/// How many values the aliases of a file of this length may stand for. A few hundred bytes must not cost as much to
/// refuse as the largest file costs to read.
pub(crate) fn aliased_values(length: usize) -> usize {
    MAX_ALIASED_VALUES.min(50_000 + 100 * length)
}
