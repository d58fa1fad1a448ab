//! SparkApplication, whose pods are sized in Spark's terms and so cannot be described by paths.

use berth_engine::{CPU, Container, ContainerRole, Labels, MEMORY, PodSpec, Resources, unit_of};

use super::{MOST, PodSet, Workload};
use crate::common::{labels, quantity};
use crate::error::{Result, quoted};
use crate::names::{any_text, validate_name, validate_path_segment};
use crate::pod;
use crate::quantity::validate_resource_name;
use crate::syntax::Field;

pub(super) const GROUP: &str = "sparkoperator.k8s.io";
pub(super) const KIND: &str = "SparkApplication";
const NAME_LABEL: &str = "sparkoperator.k8s.io/app-name";

const MIB: i64 = 1 << 20;
const LEAST_OVERHEAD: i64 = 384 * MIB;

#[derive(Clone, Copy)]
struct Role<'a> {
    /// `driver` or `executor`.
    name: &'static str,
    /// The application's.
    spec: Field<'a>,
}

impl Workload {
    pub(super) fn read_spark(&mut self, object: Field) -> Result<()> {
        let spec = object.get("spec").required()?;
        for (name, count) in [("driver", 1), ("executor", executors(spec)?)] {
            let added = [(NAME_LABEL, self.key.name.clone()), ("spark-role", name.into())].into_iter().collect();
            let (role, values) = (Role { name, spec }, spec.size());
            let template = role.pod(&added)?;
            self.sets.push(PodSet { name: name.into(), template, values, ordinals: 0..count, ..PodSet::default() });
        }
        (self.gang, self.trace.name_label) = (Some(Default::default()), Some(NAME_LABEL.into()));
        let state = object.get("status").get("applicationState").get("state").text()?;
        if matches!(state, "COMPLETED" | "FAILED") {
            self.sets.clear();
        } else if spec.get("suspend").flag()? {
            self.suspend(spec.get("suspend"), object);
        }
        Ok(())
    }
}

/// How many it starts with.
fn executors(spec: Field) -> Result<u32> {
    let (dynamic, conf) = (spec.get("dynamicAllocation"), spec.get("sparkConf"));
    let instances = whole(spec.get("executor").get("instances").or(conf.get("spark.executor.instances")))?;
    if !dynamic.get("enabled").or(conf.get("spark.dynamicAllocation.enabled")).flag()? {
        return Ok(instances.unwrap_or(1));
    }
    let initial = whole(dynamic.get("initialExecutors").or(conf.get("spark.dynamicAllocation.initialExecutors")))?;
    let least = whole(dynamic.get("minExecutors").or(conf.get("spark.dynamicAllocation.minExecutors")))?;
    Ok(instances.max(initial).max(least).unwrap_or(0))
}

/// Spark's configuration has its numbers as text.
fn whole(field: Field) -> Result<Option<u32>> {
    let number = |field: Field| {
        field
            .numeral()?
            .trim()
            .parse()
            .ok()
            .filter(|it| *it <= MOST)
            .ok_or_else(|| field.invalid("must be a whole number"))
    };
    field.optional(number)
}

/// In bytes, from the JVM's form, whose units are all binary. A bare number is in mebibytes.
fn size(field: Field) -> Result<Option<i64>> {
    field.optional(|field| {
        let given = field.numeral()?;
        let text = given.trim().to_lowercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let power = match unit {
            "" => Some(2),
            "b" => Some(0),
            _ => ["k", "m", "g", "t", "p"].iter().position(|it| *it == unit.trim_end_matches('b')).map(|at| at + 1),
        };
        let bytes =
            digits.parse::<i64>().ok().zip(power).and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
        bytes.ok_or_else(|| {
            field.invalid(format!("{} is not a size as Spark writes it, such as 512m or 2g", quoted(given)))
        })
    })
}

impl Role<'_> {
    fn pod(self, added: &Labels) -> Result<PodSpec> {
        let own = self.spec.get(self.name);
        let template = own.get("template");
        let mut pod = match template.get("spec").get("containers").is_set() {
            true => pod::template(template, added)?,
            false => {
                let mut pod = pod::identity(template.get("metadata"), template.get("spec"))?;
                pod::constraints(template.get("spec"), &mut pod)?;
                pod
            }
        };
        let mut all_labels = labels(own.get("labels"))?;
        added.iter().for_each(|(key, value)| all_labels.insert(key.clone(), value.clone()));
        all_labels.iter().for_each(|(key, value)| pod.labels.insert(key.clone(), value.clone()));
        pod::constraints(self.spec, &mut pod)?;
        pod::constraints(own, &mut pod)?;
        if own.get("volumeMounts").is_set() {
            pod.volumes.extend(pod::volumes::read(self.spec.get("volumes"))?);
        }
        let batch = self.spec.get("batchSchedulerOptions");
        let class = own.get("priorityClassName").or(batch.get("priorityClassName")).optional_name(validate_name)?;
        pod.priority_class = class.or(pod.priority_class);
        pod.scheduler_name =
            own.get("schedulerName").optional_name(validate_path_segment)?.unwrap_or(pod.scheduler_name);
        if matches!(self.spec.get("batchScheduler").text(), Ok("volcano")) {
            let queue = batch.get("queue").optional_name(validate_path_segment)?;
            pod.queue = pod.queue.or(queue.map(berth_engine::QueueRef::Volcano));
        }

        // Spark's own container is the template's first, if that has any.
        let main = pod.containers.iter().position(|container| container.role == ContainerRole::Main);
        let mut requests = main.map(|at| pod.containers.remove(at).requests).unwrap_or_default();
        self.requests()?.iter().for_each(|(name, amount)| requests.insert(name.clone(), *amount));
        let image = own.get("image").or(self.spec.get("image")).name(any_text)?;
        pod.containers.splice(..0, own.get("initContainers").list(|it| pod::container(it, ContainerRole::Init))?);
        pod.containers.push(Container { role: ContainerRole::Main, image, requests });
        pod.containers.extend(own.get("sidecars").list(|it| pod::container(it, ContainerRole::Main))?);
        Ok(pod)
    }

    fn requests(self) -> Result<Resources> {
        let (own, conf) = (self.spec.get(self.name), self.spec.get("sparkConf"));
        let [request_cores, cores] =
            [format!("spark.kubernetes.{}.request.cores", self.name), format!("spark.{}.cores", self.name)];
        let cpu = own.get("coreRequest").or(conf.get(&request_cores)).or(own.get("cores")).or(conf.get(&cores));
        let mut requests = Resources::new();
        requests.insert(CPU, cpu.optional(|cpu| quantity(cpu, CPU))?.unwrap_or(unit_of(CPU)));
        requests.insert(MEMORY, self.memory()?);
        if let Some(name) = own.get("gpu").get("name").optional_name(validate_resource_name)? {
            requests.insert(name.clone(), quantity(own.get("gpu").get("quantity").required()?, &name)?);
        }
        Ok(requests)
    }

    fn memory(self) -> Result<i64> {
        let (own, conf, language) =
            (self.spec.get(self.name), self.spec.get("sparkConf"), self.spec.get("type").text()?);
        let setting = |key: &str| size(own.get(key).or(conf.get(&format!("spark.{}.{key}", self.name))));
        let heap = setting("memory")?.unwrap_or(1024 * MIB);
        let given = self.spec.get("memoryOverheadFactor").or(conf.get("spark.kubernetes.memoryOverheadFactor"));
        let factor = given.optional(|factor| {
            let parsed = factor.numeral()?.trim().parse::<f64>().ok().filter(|it| (0.0..=1000.0).contains(it));
            parsed.ok_or_else(|| factor.invalid("must be a number from 0 to 1000"))
        })?;
        let factor = factor.unwrap_or(if matches!(language, "Python" | "R") { 0.4 } else { 0.1 });
        let mut parts =
            vec![heap, setting("memoryOverhead")?.unwrap_or(((heap as f64 * factor) as i64).max(LEAST_OVERHEAD))];
        if self.name == "executor" {
            parts.extend(size(conf.get("spark.executor.pyspark.memory"))?.filter(|_| language == "Python"));
            let is_off_heap = conf.get("spark.memory.offHeap.enabled").flag()?;
            parts.extend(size(conf.get("spark.memory.offHeap.size"))?.filter(|_| is_off_heap));
        }
        Ok(parts.into_iter().fold(0, i64::saturating_add) / MIB * MIB)
    }
}
