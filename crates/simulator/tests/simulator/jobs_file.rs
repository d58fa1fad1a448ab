use crate::harness::*;

const CLEAN: &str = "name,queue,submit,duration,members,nvidia.com/gpu,node_selector
a,red,0,3600,2,8,
b,blue,60,90,1,8,name=n1
";

fn error(csv: impl AsRef<[u8]>) -> String {
    read(&cluster(2), csv).unwrap_err().to_string()
}

#[test]
fn a_file_as_people_save_it_gives_the_same_run_as_a_clean_one() {
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 12] = [
        format!("\u{feff}{CLEAN}").into(),
        utf16(format!("\u{feff}{}", CLEAN.replace(',', "\t").replace('\n', "\r\n"))),
        CLEAN.replace('\n', "\r").into(),
        format!("sep=;\n{}", CLEAN.replace(',', ";").replace(";8;", ";8,0;")).into(),
        format!("\"Jobs, by name\n,,,\n\n{CLEAN}").into(),
        CLEAN.replace('\n', "\n\n,,,,,,\n").into(),
        CLEAN.replace('\n', ",,\n").into(),
        CLEAN.replace(',', " , ").into(),
        CLEAN.replace("name,queue", "Name,QUEUE").replace("gpu,node_selector", "GPU,Node Selector").into(),
        CLEAN.replace(",2,8,", ",2.0,8.0,").replace("3600", "3.6E+03").into(),
        CLEAN.replace("3600", "1h").replace("90", "00:01:30").into(),
        CLEAN.replace("a,red", "\"a\",\"red\"").into(),
    ];
    let expected = ["0 started a", "3600 finished a", "3600 started b", "3690 finished b"];
    let mut scenario = cluster(2);
    // So that no queue has a claim on the other's room.
    scenario.apply(objects([queue("red", 16), queue("blue", 0)].map(berth_engine::Object::Queue)));
    assert_eq!(timeline(&scenario, CLEAN), expected);
    for variant in variants {
        assert_eq!(events(&scenario, &variant), events(&scenario, CLEAN), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_bad_cell_is_named_by_file_line_and_column() {
    let cases = [
        ("queue", "reed", r#"the cluster has no queue "reed"; the nearest valid name is "red""#),
        ("limit", "soon", r#""soon" is not a whole number of seconds, or a duration such as 1h30m"#),
        ("limit", "1.5", r#""1.5" is not a whole number of seconds, or a duration such as 1h30m"#),
        ("limit", "NaN", r#""NaN" is not a whole number of seconds, or a duration such as 1h30m"#),
        ("limit", "-5", r#""-5" is negative"#),
        ("limit", "1700000000", r#""1700000000" is more than ten years; times count from the start of the run"#),
        ("limit", "1.800", r#""1.800" could be 1800 or have three decimals; write it another way"#),
        ("cpu", "1,000", r#""1,000" could be 1000 or have three decimals; write it another way"#),
        ("checkpoint", "0", "0 is too short; leave the cell empty for none"),
        ("members", "0", r#""0" is not between 1 and 100000"#),
        ("members", "1e30", r#""1e30" is not between 1 and 100000"#),
        ("priority", "high", r#""high" is not a whole number"#),
        ("preemptible", "maybe", r#""maybe" is neither true nor false"#),
        ("node_selector", "h100", r#""h100" is not KEY=VALUE"#),
        ("node_selector", "a=b a=c", r#""a" is given twice"#),
        ("nvidia.com/gpu", "1,5", r#""1.5" is neither a whole number nor a fraction below 1"#),
        ("memory", "1e40", r#""1e40" is too large: an amount must fit in 63 bits"#),
    ];
    for (column, cell, problem) in cases {
        let csv = format!("Title\r\nname;submit;duration;{column}\r\na;0;1;\r\n\r\n\r\nb;0;1;{cell}\r\n");
        assert_eq!(error(csv), format!("jobs.csv: line 6: column {column:?}: {problem}"));
    }
}

#[test]
fn a_misspelt_heading_does_not_become_a_resource() {
    for (heading, nearest) in [("nvidia.com/gpus", GPU), ("gpus", GPU), ("priorty", "priority"), ("memroy", "memory")] {
        let message = error(format!("name,submit,duration,{heading}\na,0,1,1"));
        assert!(message.starts_with(&format!("jobs.csv: line 1: column {heading:?}: it is neither")), "{message}");
        assert!(message.ends_with(&format!("the nearest valid name is {nearest:?}")), "{message}");
    }
    assert_eq!(timeline(&cluster(1), "name,submit,duration,HUGEPAGES-2MI\na,0,1,2Mi")[0], "0 started a");
}

#[test]
fn only_a_column_that_resembles_no_valid_one_is_ignored_and_it_gets_a_warning() {
    let with = |heading| read(&cluster(1), format!("name,submit,duration,cpu,{heading}\na,0,1,1,1"));
    for heading in ["Remarks", "user", "username", "state"] {
        assert_eq!(with(heading).unwrap().warnings(), [format!("jobs.csv: unknown column(s) ignored: {heading:?}")]);
    }
    for heading in ["example.com/fpga", "num_gpus", "mem", "prio", "Time limit", "ephemeral-storage", "qeueu"] {
        assert!(with(heading).is_err(), "{heading}");
    }
}

#[test]
fn a_file_of_the_wrong_shape_is_refused_with_the_cause() {
    let cases = [
        ("", "no header in the first 100 lines"),
        ("a,0,10,1", "no header in the first 100 lines"),
        ("name,submit,cpu\na,0,1", r#"line 1: the header lacks the column "duration""#),
        ("name,submit,duration,cpu,CPU", r#"line 1: column "CPU": the header has it twice"#),
        ("name,submit,duration,cpu\n", "there are no jobs below the header"),
        ("name,submit,duration,cpu\na,0,1,0", "no job requests anything"),
        ("name,submit,duration,cpu\na,0,1", "line 2: it has 3 cell(s), and the header has 4"),
        ("name,submit,duration,cpu\na,0,1,0,5", "line 2: it has 5 cell(s), and the header has 4"),
        ("name,submit,duration,cpu,\na,0,1,0,5", r#"line 2: column "5": "5" is in a column without a heading"#),
        ("name,submit,duration,cpu\na,,1,1", r#"line 2: column "submit": a value is required"#),
        ("name,submit,duration,cpu\na,0,1,1\na,5,1,1", r#"line 3: column "name": "a" is also the name on line 2"#),
        ("name,submit,duration,cpu\n\"a\nb\",0,1,1", r#"line 2: column "name": "a\nb" is not a name"#),
    ];
    for (csv, cause) in cases {
        assert!(error(csv).starts_with(&format!("jobs.csv: {cause}")), "{csv:?} gave {}", error(csv));
    }
    assert!(error(format!("name,submit{}", ",x".repeat(255))).ends_with("a file may have at most 256 columns"));
    assert!(error(b"name,submit,duration\n\xe9,0,1").contains("save it as UTF-8"));
}

#[test]
fn too_many_members_in_all_are_refused_before_any_is_made() {
    let rows: String = (0..101).map(|index| format!("j{index},0,1,100000,1\n")).collect();
    let message = error(format!("name,submit,duration,members,cpu\n{rows}"));
    assert_eq!(message, "jobs.csv: line 102: a file may have at most 1000000 jobs, with 10000000 members in all");
}

#[test]
fn a_duration_above_the_limit_gets_a_warning() {
    let jobs = read(&cluster(1), "name,submit,duration,limit,cpu\na,0,10,10,1\nb,0,11,10,1").unwrap();
    assert_eq!(
        jobs.warnings(),
        [r#"jobs.csv: 1 job(s), such as "b", have a duration above their limit, and run to their end"#]
    );
}

#[test]
fn a_garbled_file_is_run_or_refused_in_printable_words() {
    #[rustfmt::skip]
    const TOKENS: &[&str] = &[
        "", ",", ";", "\t", "\n", "\r", "\"", " ", "-", ".", "=", "/", "e9", "1h", "é", "\u{1b}", "\u{feff}", "0", "1,000",
        "NaN", "99999999999999999999", ",limit", ",priority", ",cpu",
    ];
    let (scenario, mut accepted) = (cluster(2), 0);
    for seed in 0..1500 {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), CLEAN.as_bytes().to_vec());
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            let end = (start + random.usize(..4)).min(bytes.len());
            bytes.splice(start..end, random.choice(TOKENS).unwrap().bytes());
        }
        match read(&scenario, &bytes) {
            Ok(jobs) => {
                assert!(berth_simulator::simulate(&scenario, &jobs, |_| {}).is_ok(), "seed {seed}");
                accepted += 1;
            }
            Err(error) => {
                let message = error.to_string();
                assert!(message.starts_with("jobs.csv: ") && !message.contains(char::is_control), "{seed}: {message}");
            }
        }
    }
    assert!(accepted > 30, "only {accepted} files reached the simulation");
}
