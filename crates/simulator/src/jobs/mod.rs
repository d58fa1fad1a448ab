//! The jobs file.

mod cells;
mod columns;
mod sheet;

use std::collections::BTreeSet;

use berth_engine::{CPU, Labels, Name, ResourceClaim, is_gpu, unit_of};
use berth_manifest::{Requests, Source, validate_namespace};
use columns::Column;
use foldhash::HashMap;
use sheet::{Row, Sheet};

use crate::error::{quoted, suggestion};
use crate::units::class_resource;
use crate::{Error, Scenario, Seconds};

const MOST_JOBS: usize = 1_000_000;
const MOST_COLUMNS: usize = 256;
const MOST_MEMBERS: i64 = 100_000;
/// In all jobs together.
const MOST_PODS: u64 = 10_000_000;
/// Kubernetes keeps higher ones for its own classes.
const HIGHEST_PRIORITY: i64 = 1_000_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Job {
    pub(crate) line: usize,
    pub(crate) name: Name,
    pub(crate) queue: Option<Name>,
    pub(crate) namespace: Option<Name>,
    pub(crate) submit: Seconds,
    pub(crate) duration: Seconds,
    pub(crate) limit: Option<Seconds>,
    pub(crate) checkpoint: Option<Seconds>,
    pub(crate) members: u32,
    /// Of each member.
    pub(crate) requests: Requests,
    /// How many devices each member claims, by the name of their DeviceClass.
    pub(crate) devices: Vec<(Name, u32)>,
    pub(crate) priority: Option<i32>,
    pub(crate) preemptible: Option<bool>,
    pub(crate) node_selector: Labels,
    /// The keys of taints.
    pub(crate) tolerations: Vec<Name>,
}

impl Job {
    /// Each member's amounts in all, by the names under which queues are charged for them.
    pub(crate) fn demand(&self) -> impl Iterator<Item = (Name, i64)> {
        let amounts = self.requests.amounts.iter().map(|(resource, amount)| (resource.clone(), *amount));
        let fraction = self.requests.gpu_fraction.iter().map(|it| (it.resource.clone(), it.share.into()));
        let devices = self.devices.iter().map(|(class, count)| {
            let resource = class_resource(class);
            let amount = i64::from(*count) * unit_of(&resource);
            (resource, amount)
        });
        amounts.chain(fraction).chain(devices)
    }
}

/// At least one job, of which at least one requests something.
#[derive(Clone, Debug)]
pub struct Jobs {
    pub(crate) file: String,
    /// By submit time, then as in the file.
    pub(crate) list: Vec<Job>,
    /// Those that are requested. The first is the one that tables and plots show.
    pub(crate) resources: Vec<Name>,
    ignored_headings: Vec<String>,
}

impl Jobs {
    /// Reads a CSV file, and checks its queues and resources against the scenarios that it will be run through.
    pub fn read(source: Source, scenarios: &[Scenario]) -> Result<Self, Error> {
        let file = source.name;
        let in_file = |problem: String| Error::File { file: file.into(), problem };
        let text = berth_manifest::read_text(file, source.bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        let sheet = Sheet::find(&text, |heading| Column::fixed(heading).is_some()).ok_or_else(|| {
            in_file(format!(
                "no header in the first {} lines: one must name the columns name, submit and duration, \
                 with commas, semicolons or tabs between them",
                sheet::HEADER_WITHIN
            ))
        })?;
        let reader = Reader::new(file, &sheet, scenarios)?;
        let mut list = reader.jobs()?;
        list.sort_by_key(|job| job.submit);

        let requested: BTreeSet<_> = list.iter().flat_map(Job::demand).map(|(name, _)| name).collect();
        let mut resources: Vec<_> = requested.into_iter().collect();
        resources.sort_by_key(|name| (!is_gpu(name), !name.contains('/'), name != CPU));
        if list.is_empty() {
            return Err(in_file("there are no jobs below the header".into()));
        } else if resources.is_empty() {
            return Err(in_file("no job requests anything; add a column such as cpu or nvidia.com/gpu".into()));
        }
        let ignored = reader.columns.iter().zip(&sheet.header.cells).filter(|(column, _)| **column == Column::Ignored);
        let ignored_headings = ignored.map(|(_, heading)| quoted(heading)).collect();
        Ok(Self { file: file.into(), list, resources, ignored_headings })
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut overrunning = self.list.iter().filter(|job| job.limit.is_some_and(|limit| limit < job.duration));
        let warning = overrunning.next().map(|first| {
            let (file, name, count) = (&self.file, quoted(&first.name), 1 + overrunning.count());
            format!("{file}: {count} job(s), such as {name}, have a duration above their limit, and run to their end")
        });
        let ignored = (!self.ignored_headings.is_empty())
            .then(|| format!("{}: unknown column(s) ignored: {}", self.file, self.ignored_headings.join(", ")));
        ignored.into_iter().chain(warning).collect()
    }
}

struct Reader<'a> {
    file: &'a str,
    sheet: &'a Sheet<'a>,
    columns: Vec<Column>,
    /// Those that every scenario has.
    queues: BTreeSet<&'a str>,
}

impl<'a> Reader<'a> {
    fn new(file: &'a str, sheet: &'a Sheet, scenarios: &'a [Scenario]) -> Result<Self, Error> {
        let names = |scenario: &'a Scenario| scenario.queues().into_keys().map(Name::as_str).collect::<BTreeSet<_>>();
        let queues = scenarios.iter().map(names).reduce(|all, more| &all & &more).unwrap_or_default();
        let mut reader = Self { file, sheet, columns: Vec::new(), queues };
        let (header, offered) = (&sheet.header, columns::offered(scenarios));
        if header.cells.len() > MOST_COLUMNS {
            return Err(reader.in_row(header, format!("a file may have at most {MOST_COLUMNS} columns")));
        }
        for (index, heading) in header.cells.iter().enumerate() {
            let column = Column::named(heading, &offered).map_err(|problem| reader.in_cell(header, index, problem))?;
            if !matches!(column, Column::Unnamed | Column::Ignored) && reader.columns.contains(&column) {
                return Err(reader.in_cell(header, index, "the header has it twice".into()));
            }
            reader.columns.push(column);
        }
        match columns::FIXED.iter().find(|(_, column)| column.is_required() && !reader.columns.contains(column)) {
            Some((name, _)) => Err(reader.in_row(header, format!("the header lacks the column {name:?}"))),
            None => Ok(reader),
        }
    }

    fn jobs(&self) -> Result<Vec<Job>, Error> {
        let (mut jobs, mut lines, mut pods) = (Vec::new(), HashMap::default(), 0);
        for row in self.sheet.rows() {
            let job = self.job(&row)?;
            if let Some(first) = lines.insert(job.name.clone(), row.line) {
                let problem = format!("{} is also the name on line {first}", quoted(&job.name));
                return Err(Error::Cell { file: self.file.into(), line: row.line, column: "name".into(), problem });
            }
            pods += u64::from(job.members);
            if jobs.len() == MOST_JOBS || pods > MOST_PODS {
                let problem = format!("a file may have at most {MOST_JOBS} jobs, with {MOST_PODS} members in all");
                return Err(self.in_row(&row, problem));
            }
            jobs.push(job);
        }
        Ok(jobs)
    }

    fn job(&self, row: &Row) -> Result<Job, Error> {
        let named = self.columns.iter().rposition(|column| *column != Column::Unnamed).map_or(0, |last| last + 1);
        if row.cells.len() < named || row.cells.iter().skip(self.columns.len()).any(|cell| !cell.is_empty()) {
            return Err(self.in_row(row, format!("it has {} cell(s), and the header has {named}", row.cells.len())));
        }
        let mut job = Job { line: row.line, members: 1, ..Job::default() };
        for (index, (column, text)) in self.columns.iter().zip(&row.cells).enumerate() {
            self.fill(&mut job, column, text).map_err(|problem| self.in_cell(row, index, problem))?;
        }
        Ok(job)
    }

    fn fill(&self, job: &mut Job, column: &Column, text: &str) -> Result<(), String> {
        if text.is_empty() {
            return if column.is_required() { Err("a value is required".into()) } else { Ok(()) };
        }
        let number = || cells::with_decimal_point(text, self.sheet.separator);
        match column {
            Column::Name => job.name = cells::name(text)?,
            Column::Queue if self.queues.contains(text) => job.queue = Some(text.into()),
            Column::Queue => {
                let nearest = suggestion(text, self.queues.iter().copied());
                return Err(format!("the cluster has no queue {}{nearest}", quoted(text)));
            }
            Column::Submit => job.submit = cells::seconds(&number()?, 0)?,
            Column::Duration => job.duration = cells::seconds(&number()?, 0)?,
            Column::Limit => job.limit = Some(cells::seconds(&number()?, 1)?),
            Column::Checkpoint => job.checkpoint = Some(cells::seconds(&number()?, 1)?),
            Column::Members => job.members = cells::whole_number(&number()?, 1..=MOST_MEMBERS)? as u32,
            Column::Priority => {
                job.priority = Some(cells::whole_number(&number()?, i32::MIN.into()..=HIGHEST_PRIORITY)? as i32)
            }
            Column::Preemptible => job.preemptible = Some(cells::boolean(text)?),
            Column::Namespace => job.namespace = validate_namespace(text).map(|()| Some(text.into()))?,
            Column::NodeSelector => job.node_selector = cells::labels(text)?,
            Column::Tolerations => job.tolerations = cells::keys(text)?,
            Column::Resource(resource) => {
                job.requests.add(resource, &number()?)?;
                match job.requests.amounts.get(resource) {
                    Some(0) => _ = job.requests.amounts.remove(resource),
                    Some(&i64::MAX) => {
                        return Err(format!("{} is too large: an amount must fit in 63 bits", quoted(text)));
                    }
                    _ => {}
                }
            }
            Column::Devices(class) => {
                let count = cells::whole_number(&number()?, 0..=ResourceClaim::MOST_DEVICES as i64)? as u32;
                job.devices.extend((count > 0).then(|| (class.clone(), count)));
            }
            Column::Ignored => {}
            Column::Unnamed => return Err(format!("{} is in a column without a heading", quoted(text))),
        }
        Ok(())
    }

    fn in_row(&self, row: &Row, problem: String) -> Error {
        Error::Row { file: self.file.into(), line: row.line, problem }
    }

    fn in_cell(&self, row: &Row, index: usize, problem: String) -> Error {
        let heading = self.sheet.header.cells.get(index).filter(|heading| !heading.is_empty());
        let column = heading.map_or_else(|| (index + 1).to_string(), String::from);
        Error::Cell { file: self.file.into(), line: row.line, column, problem }
    }
}
