//! btt's tables, and beside them the lines of `-X`.

use super::analysis::Analysis;
use super::device::DeviceState;
use super::measures::Stage::{self, *};
use super::measures::{Average, Busy, Measures, Seeks, seconds};
use crate::block::put;

const REMAPPER_STAGES: [Stage; 3] = [Q2Qdm, Q2Adm, Q2Cdm];
const STAGES: [Stage; 10] = [Q2Q, Q2A, Q2G, S2G, G2I, Q2M, I2D, M2D, D2C, Q2C];

/// The tables, and their easily parsed form.
pub fn tables(analysis: &Analysis, devices: &[&DeviceState]) -> (Vec<u8>, Vec<u8>) {
    let mut report = Report { devices, out: Vec::new(), easy: Vec::new() };
    let options = analysis.options;
    if options.all_data {
        if options.programs.as_ref().is_none_or(|names| !names.is_empty()) {
            let processes = analysis.chosen_processes().into_iter();
            let rows =
                processes.map(|(name, measures)| (format!("{:.14}", name.lossy()), measures));
            report.each("Per Process", &rows.collect::<Vec<_>>());
        }
        let rows = devices.iter().map(|state| (state.label(), &state.measures));
        report.each("Per Device", &rows.collect::<Vec<_>>());
    }
    report.all(&analysis.system);
    report.overhead();
    report.merges();
    report.seeks("Q2Q", "QSK", |state| &state.queue_seeks);
    report.seeks("D2D", "DSK", |state| &state.issue_seeks);
    report.plugs();
    report.unplugs();
    report.waiting();
    report.busy(&analysis.busy);
    if options.all_data {
        report.waits();
    }
    (report.out, report.easy)
}

struct Report<'a> {
    devices: &'a [&'a DeviceState],
    out: Vec<u8>,
    easy: Vec<u8>,
}

/// A quotient that is 0 where there is nothing to divide by.
fn ratio(total: u64, count: u64) -> f64 {
    if count == 0 { 0.0 } else { total as f64 / count as f64 }
}

impl Report<'_> {
    fn section(&mut self, title: &str) {
        put!(self.out, "{0} {title} {0}\n\n", "====================");
    }

    fn row(&mut self, label: &str, cells: impl std::fmt::Display) {
        put!(self.out, "{label:>10} | {cells}\n");
    }

    fn rule(&mut self, dashes: &str) {
        self.row("----------", dashes);
    }

    fn gap(&mut self) {
        self.out.push(b'\n');
    }

    fn average_heading(&mut self, title: &str) {
        put!(self.out, "{title:>15} {:>13} {:>13} {:>13} {:>11}\n", "MIN", "AVG", "MAX", "N");
        put!(self.out, "--------------- ------------- ------------- ------------- -----------\n");
    }

    fn average(&mut self, label: &str, &Average { count, total, min, max }: &Average, easy: bool) {
        if count > 0 {
            let (min, mean, max) = (seconds(min), seconds(total) / count as f64, seconds(max));
            put!(self.out, "{label:<15} {min:13.9} {mean:13.9} {max:13.9} {count:11}\n");
            if easy {
                put!(self.easy, "{label} {min:.9} {mean:.9} {max:.9} {count}\n");
            }
        }
    }

    /// A table for each stage, with a row for each process or device.
    fn each(&mut self, title: &str, rows: &[(String, &Measures)]) {
        self.section(title);
        for stage in REMAPPER_STAGES.into_iter().chain(STAGES).filter(|stage| *stage != M2D) {
            if stage == Q2Q {
                self.gap();
            }
            self.average_heading(&format!("{stage:?}"));
            for (label, measures) in rows {
                self.average(label, measures.stage(stage), false);
            }
            self.gap();
        }
    }

    fn all(&mut self, system: &Measures) {
        self.section("All Devices");
        self.average_heading("ALL");
        for (stages, easy) in [(&REMAPPER_STAGES[..], false), (&STAGES, true)] {
            for &stage in stages {
                self.average(&format!("{stage:?}"), system.stage(stage), easy);
            }
            self.gap();
        }
    }

    fn overhead(&mut self) {
        const RULE: &str = "--------- --------- --------- --------- ---------";
        let shares = |totals: [u64; 6]| {
            let share = |&part: &u64| format!("{:8.4}%", 100.0 * part as f64 / totals[5] as f64);
            totals[..5].iter().map(share).collect::<Vec<_>>().join(" ")
        };
        self.section("Device Overhead");
        self.row("DEV", "      Q2G       G2I       Q2M       I2D       D2C");
        self.rule(RULE);
        let mut overall = [0u64; 6];
        for state in self.devices.iter().filter(|state| state.measures.stage(Q2C).count > 0) {
            let totals =
                [Q2G, G2I, Q2M, I2D, D2C, Q2C].map(|stage| state.measures.stage(stage).total);
            self.row(&state.label(), shares(totals));
            overall = std::array::from_fn(|stage| overall[stage].saturating_add(totals[stage]));
        }
        if overall[..5] != [0; 5] {
            self.rule(RULE);
            self.row("Overall", shares(overall));
        }
        self.gap();
    }

    fn merges(&mut self) {
        const HEADING: &str = "      #Q       #D   Ratio |   BLKmin   BLKavg   BLKmax    Total";
        const RULE: &str = "-------- -------- ------- | -------- -------- -------- --------";
        let cells = |queued: u64, issued: u64, &Average { min, max, total, .. }: &Average| {
            let (ratio, mean) = (ratio(queued, issued), total / issued);
            format!("{queued:8} {issued:8} {ratio:7.1} | {min:8} {mean:8} {max:8} {total:8}")
        };
        self.section("Device Merge Information");
        self.row("DEV", HEADING);
        self.rule(RULE);
        let (mut rows, mut all_queued, mut all_issued, mut all_sizes) =
            (0, 0, 0, Average::default());
        for state in self.devices.iter().filter(|state| state.queued > 0 && state.issued > 0) {
            let (queued, issued) = (state.queued.max(state.issued), state.issued);
            let sizes @ Average { min, max, total, .. } = state.completed_sectors;
            self.row(&state.label(), cells(queued, issued, &sizes));
            let (device, ratio, mean) = (state.device, ratio(queued, issued), total / issued);
            put!(
                self.easy,
                "DMI {device} {queued} {issued} {ratio:.9} {min} {mean} {max} {total}\n"
            );
            (rows, all_queued, all_issued) = (rows + 1, all_queued + queued, all_issued + issued);
            all_sizes.merge(&Average { count: 1, ..sizes });
        }
        if rows > 1 {
            self.rule(RULE);
            self.row("DEV", HEADING);
            self.row("TOTAL", cells(all_queued, all_issued, &all_sizes));
        }
        self.gap();
    }

    fn seeks(&mut self, title: &str, tag: &str, of: fn(&DeviceState) -> &Seeks) {
        const HEADING: &str = "         NSEEKS            MEAN          MEDIAN | MODE           ";
        const RULE: &str = "--------------- --------------- --------------- | ---------------";
        let more = |others: usize| format!("\n{:63}...({others} more)", "");
        self.section(&format!("Device {title} Seek Information"));
        self.row("DEV", HEADING);
        self.rule(RULE);
        let (mut all, mut means) = (0, 0.0);
        let mut all_modes = AllModes::default();
        for (state, seeks) in self.devices.iter().map(|state| (state, of(state))) {
            let (modes, most) = seeks.modes();
            let Some((mode, others)) = modes.split_first() else { continue };
            let (count, mean, median) =
                (seeks.count, seeks.total / seeks.count as f64, Seeks::median([seeks]));
            let list: String = others.iter().map(|other| format!(" {other}")).collect();
            put!(
                self.easy,
                "{tag} {} {count} {mean:.9} {median} {mode} {most}{list}\n",
                state.device
            );
            let rest = if others.len() > 1 { more(others.len()) } else { list };
            self.row(
                &state.label(),
                format!("{count:15} {mean:15.1} {median:15} | {mode}({most}){rest}"),
            );
            all += count;
            means += count as f64 * mean;
            all_modes.add(&modes, most);
        }
        if let Some((mode, most, others)) = all_modes.commonest() {
            self.rule(RULE);
            self.row("Overall", HEADING);
            let (mean, median) =
                (means / all as f64, Seeks::median(self.devices.iter().map(|state| of(state))));
            let rest = if others > 0 { more(others) + "\n" } else { String::new() };
            self.row("Average", format!("{all:15} {mean:15.1} {median:15} | {mode}({most}){rest}"));
        }
        self.gap();
    }

    fn plugs(&mut self) {
        const HEADING: &str = "   # Plugs # Timer Us  | % Time Q Plugged";
        const RULE: &str = "---------- ----------  | ----------------";
        let cells = |[plain, timer]: [u64; 2], share: f64| {
            format!("{plain:10}({timer:10}) | {share:13.9}%")
        };
        self.section("Plug Information");
        self.row("DEV", HEADING);
        self.rule(RULE);
        let (mut rows, mut all, mut shares) = (0, [0; 2], 0.0);
        for state in self.devices.iter().filter(|state| state.plugs.unplugs != [0; 2]) {
            let unplugs @ [plain, timer] = state.plugs.unplugs;
            let share = 100.0 * (state.plugs.time / (state.span.1 - state.span.0));
            self.row(&state.label(), cells(unplugs, share));
            put!(self.easy, "PLG {} {plain} {timer} {share:.9}\n", state.device);
            (rows, all, shares) = (rows + 1, [all[0] + plain, all[1] + timer], shares + share);
        }
        if rows > 1 {
            self.rule(RULE);
            self.row("Overall", HEADING);
            self.row("Average", cells(all.map(|sum| sum / rows), shares / rows as f64));
        }
        self.gap();
    }

    fn unplugs(&mut self) {
        const HEADING: &str = "   IOs/Unp   IOs/Unp(to)";
        const RULE: &str = "----------   ----------";
        self.row("DEV", HEADING);
        self.rule(RULE);
        let mut all = [(0u64, 0); 2];
        for state in self.devices {
            let [plain, timer] = [0, 1].map(|kind| {
                let (requests, unplugs) = (state.plugs.requests[kind], state.plugs.unplugs[kind]);
                if requests > 0 {
                    all[kind] = (all[kind].0.saturating_add(requests), all[kind].1 + unplugs);
                }
                ratio(requests, unplugs)
            });
            self.row(&state.label(), format!("{plain:10.1}   {timer:10.1}"));
            put!(self.easy, "UPG {} {plain:.9} {timer:.9}\n", state.device);
        }
        if all != [(0, 0); 2] {
            let [plain, timer] = all.map(|(requests, unplugs)| ratio(requests, unplugs));
            self.rule(RULE);
            self.row("Overall", HEADING);
            self.row("Average", format!("{plain:10.1}   {timer:10.1}"));
        }
        self.gap();
    }

    fn waiting(&mut self) {
        self.section("Active Requests At Q Information");
        self.row("DEV", " Avg Reqs @ Q");
        self.rule("-------------");
        let (mut rows, mut all_waiting, mut all_queued) = (0, 0, 0);
        for state in self.devices.iter().filter(|state| state.queued > 0 && !state.is_remapper) {
            let (waiting, queued) = (state.waiting.1, state.queued.max(state.issued));
            self.row(&state.label(), format!("{:13.1}", ratio(waiting, queued)));
            put!(self.easy, "ARQ {} {:.9}\n", state.device, ratio(waiting, queued));
            (rows, all_waiting, all_queued) =
                (rows + 1, all_waiting + waiting, all_queued + queued);
        }
        if rows > 1 {
            self.rule("-------------");
            self.row("Overall", "Avgs Reqs @ Q");
            self.row("Average", format!("{:13.1}", ratio(all_waiting, all_queued)));
        }
        self.gap();
    }

    fn busy(&mut self, system: &Busy) {
        const RULE: &str = "---------- ------------- ------------- ------";
        let cells = |Busy(periods): &Busy| {
            let count = periods.len();
            let busy = seconds(periods.iter().map(|(start, end)| end - start).sum());
            let whole = periods.last_key_value().map_or(0.0, |(_, &end)| seconds(end));
            let (active, lull, share) = match count {
                0 | 1 => (0.0, 0.0, 100.0 * count as f64),
                _ => (
                    busy / count as f64,
                    (whole - busy) / (count - 1) as f64,
                    100.0 * (busy / whole),
                ),
            };
            format!("{count:10} {active:13.9} {lull:13.9} {share:6.2}")
        };
        self.section("I/O Active Period Information");
        self.row("DEV", "    # Live      Avg. Act     Avg. !Act % Live");
        self.rule(RULE);
        for state in self.devices {
            self.row(&state.label(), cells(&state.busy));
        }
        self.rule(RULE);
        self.row("Total Sys", cells(system));
        self.gap();
    }

    fn waits(&mut self) {
        let rule = "===== ".repeat(10);
        let cells = |counts: &[u64; 10]| {
            let all = counts.iter().sum();
            counts.map(|count| format!("{:5.1} ", 100.0 * ratio(count, all))).concat()
        };
        self.section("Q2D Histogram");
        self.row("DEV", "<.005 <.010 <.025 <.050 <.075 <.100 <.250 <.500 < 1.0 >=1.0");
        self.row("---------", &rule);
        let mut all = [0; 10];
        for state in self.devices.iter().filter(|state| state.waits != [0; 10]) {
            self.row(&state.label(), cells(&state.waits));
            all = std::array::from_fn(|bucket| all[bucket] + state.waits[bucket]);
        }
        if all != [0; 10] {
            self.row("==========", &rule);
            self.row("AVG", cells(&all));
            self.gap();
        }
    }
}

/// The devices' most common seek distances: how often each occurs, and when it was first added.
#[derive(Default)]
struct AllModes(foldhash::HashMap<u64, (u64, usize)>);

impl AllModes {
    fn add(&mut self, modes: &[u64], count: u64) {
        for &mode in modes {
            let order = self.0.len();
            self.0.entry(mode).or_insert((0, order)).0 += count;
        }
    }

    /// The first of the most common, its count, and the number of others that are as common.
    fn commonest(&self) -> Option<(u64, u64, usize)> {
        let most = self.0.values().map(|(count, _)| *count).max()?;
        let ties = self.0.iter().filter(|(_, (count, _))| *count == most);
        let (&mode, _) = ties.clone().min_by_key(|(_, (_, order))| *order)?;
        Some((mode, most, ties.count() - 1))
    }
}
