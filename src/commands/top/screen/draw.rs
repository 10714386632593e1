//! Draws the state. Every name reaches this file escaped, so none can move the cursor.

use super::state::{State, TABS};
use crate::commands::top::rows::{self, Column, View};
use iotape_analyze::latency::{Frame, Subject, Usage};
use iotape_model::units::{count, counted};
use iotape_model::{Nanos, escape};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Row, Table};
use std::collections::BTreeMap;

type Canvas<'a> = ratatui::Frame<'a>;

const FIGURE_WIDTHS: [u16; Column::ALL.len()] = [8, 8, 7, 7, 7];
const PID_WIDTH: u16 = 7;
/// The kernel keeps no more of a process's name.
const NAME_WIDTH: u16 = 15;
const MOST_HANGS: usize = 4;
const MOST_OPS: usize = 6;

const KEYS: &str = "Enter open  Esc back  s sort  / filter  Space pause  ←→ step  ? help  q quit";
const HELP: &str = "
  1 2 3 4, Tab      group by process, container, file or device
  ↑ ↓, PgUp PgDn    move the cursor
  Enter             open the row: a container's processes, a process's files,
                    a file's operations with their histograms
  h                 open the row's histograms at once
  Esc               clear the filter, or else go back
  s, S              sort by the next or the previous column
  /                 filter the rows by a part of their name, or by a glob
  Space             pause or resume
  ← →               step to the previous or the next interval
  Home, End         go to the first or the last interval
  q                 quit

  \"in I/O\" is the time in calls and page faults on storage, summed over threads.
  A call counts in the interval in which it ends.";

pub fn all(canvas: &mut Canvas, state: &mut State) {
    let rows = state.rows();
    let hangs = state.timeline.shown().map_or(0, |frame| frame.hanging.len());
    let hang_lines = if hangs == 0 { 0 } else { 1 + hangs.min(MOST_HANGS) as u16 };
    let one = Constraint::Length(1);
    let heights = [one, one, one, Constraint::Fill(1), Constraint::Length(hang_lines), one];
    let [title, headline, place, body, hanging, keys] =
        Layout::vertical(heights).areas(canvas.area());

    canvas.render_widget(title_line(state), title);
    canvas.render_widget(place_line(state, place.width), place);
    canvas.render_widget(keys_line(state), keys);
    let Some(frame) = state.timeline.shown() else { return };
    let sums = Line::from(state.context.headline(frame));
    canvas.render_widget(if frame.lost > 0 { sums.red() } else { sums }, headline);
    canvas.render_widget(hanging_calls(frame, hanging.width), hanging);
    if state.shows_help {
        canvas.render_widget(Text::from(HELP), body);
    } else if state.level.view == View::Op {
        let heights =
            [Constraint::Length(2 + rows.len().min(MOST_OPS) as u16), Constraint::Fill(1)];
        let [above, below] = Layout::vertical(heights).areas(body);
        if let Some((subject, usage)) = rows.get(state.level.table.selected().unwrap_or(0)) {
            let name = state.context.label(subject, frame);
            canvas.render_widget(histogram(&name, usage, below), below);
        }
        table(canvas, state, &rows, Rect { height: above.height.saturating_sub(1), ..above });
    } else {
        table(canvas, state, &rows, body);
    }
}

fn title_line(state: &State) -> Line<'static> {
    let State { timeline, context, .. } = state;
    let when =
        timeline.shown().map_or("waiting for the interval".into(), |frame| context.when(frame));
    let number = timeline.position() + 1;
    let status = match (context.is_live, timeline.count()) {
        (true, _) if timeline.is_paused() => " PAUSED ".black().on_yellow(),
        (true, _) => "live".green(),
        _ if timeline.is_behind() => "reading".into(),
        (false, Some(all)) => format!("interval {} of {}", count(number), count(all)).into(),
        (false, None) => format!("interval {}", count(number)).into(),
    };
    let playing = if state.next_step.is_some() { ", playing" } else { "" };
    Line::from(vec!["iotape top".bold(), format!("  {when}  ").into(), status, playing.into()])
}

/// The tabs, or the rows that have been opened.
fn place_line(state: &State, width: u16) -> Line<'static> {
    if state.above.is_empty() {
        let names = ["processes", "containers", "files", "devices"];
        let tab = |tab: usize| {
            let name = Span::from(format!(" {} {} ", tab + 1, names[tab]));
            if state.tab() == Some(tab) { name.black().on_cyan() } else { name.cyan() }
        };
        return (0..TABS.len()).map(tab).collect();
    }
    let levels = state.above.iter().skip(1).chain([&state.level]);
    let titles: Vec<&str> = levels.map(|level| level.title.as_str()).collect();
    let share = (width / titles.len() as u16).saturating_sub(3).max(NAME_WIDTH + PID_WIDTH + 3);
    let titles: Vec<String> =
        titles.iter().map(|title| tail(title, share.max(width / 2))).collect();
    Line::from(tail(&titles.join(" > "), width)).cyan().bold()
}

fn keys_line(state: &State) -> Line<'static> {
    let filter = escape(state.level.filter.as_bytes());
    match (state.is_typing, state.level.filter.is_empty()) {
        (true, _) => Line::from(format!("Filter: {filter}_")).yellow(),
        (false, false) => Line::from(format!("Filter: {filter}  (Esc clears it)")).yellow(),
        (false, true) => Line::from(KEYS).dim(),
    }
}

fn table(canvas: &mut Canvas, state: &mut State, rows: &[(Subject, Usage)], area: Rect) {
    let Some(frame) = state.timeline.shown() else { return };
    let (view, right) = (state.level.view, |text: String| Line::from(text).right_aligned());
    let mut widths = FIGURE_WIDTHS.map(Constraint::Length).to_vec();
    let heading = |column: Column| {
        let mark = if column == state.sort { "▼" } else { "" };
        right(format!("{mark}{}", column.heading()))
    };
    let mut headings = Column::ALL.map(heading).to_vec();
    if view == View::Process {
        widths.extend([PID_WIDTH, NAME_WIDTH].map(Constraint::Length));
        headings.extend([right("pid".into()), "process".into(), "runs in".into()]);
    } else {
        headings.push(view.heading().into());
    }
    widths.push(Constraint::Fill(1));
    let last_width = Layout::horizontal(&widths).spacing(1).split(area)[widths.len() - 1].width;

    let row = |(subject, usage): &(Subject, Usage)| {
        let mut cells = Column::ALL.map(|column| right(column.show(usage, frame.length))).to_vec();
        let (label, [pid, unit]) =
            (state.context.label(subject, frame), rows::pid_and_unit(subject));
        match view {
            View::Process => cells.extend([right(pid), label.into(), unit.into()]),
            View::File => cells.push(tail(&label, last_width).into()),
            _ => cells.push(label.into()),
        }
        if usage.hanging > 0 { Row::new(cells).red() } else { Row::new(cells) }
    };
    // Only the rows in sight are formatted, of what may be thousands.
    let (height, cursor) = (usize::from(area.height.max(2) - 1), state.level.table.selected());
    let cursor = cursor.unwrap_or(0);
    let first = state.level.table.offset().clamp((cursor + 1).saturating_sub(height), cursor);
    let first = first.min(rows.len().saturating_sub(height));
    let in_sight =
        rows.iter().enumerate().skip(first).take(height).map(|(at, one)| {
            if at == cursor { row(one).style(highlight(&one.1)) } else { row(one) }
        });
    canvas.render_widget(Table::new(in_sight, widths).header(Row::new(headings).bold()), area);
    *state.level.table.offset_mut() = first;
}

fn highlight(usage: &Usage) -> Style {
    if usage.hanging > 0 { Style::new().red().reversed() } else { Style::new().reversed() }
}

fn hanging_calls(frame: &Frame, width: u16) -> Text<'static> {
    let heading = format!("Hanging now: {}", counted(frame.hanging.len() as u64, "call"));
    let calls = frame.hanging.iter().take(MOST_HANGS).map(|call| {
        let start = rows::hang(call);
        let room = width.saturating_sub(Span::from(&start).width() as u16);
        Line::from(start + &tail(&call.path.to_string(), room))
    });
    [Line::from(heading).bold()].into_iter().chain(calls).collect::<Text>().red()
}

/// The latencies by powers of two, or by wider steps where those would not fit.
fn histogram(name: &str, usage: &Usage, area: Rect) -> Text<'static> {
    let [Some(p50), Some(max)] = [50.0, 100.0].map(|percent| usage.percentile(percent)) else {
        return Text::from(format!("No {name} with a duration ended in this interval."));
    };
    let calls = counted(usage.latency.count(), "call");
    let mut text = Text::from(format!("Latency of {name}: {calls}, p50 {p50}, max {max}").bold());
    let power_of = |nanos: u64| nanos.max(1).ilog2();
    let powers = || usage.latency.values().map(|(nanos, calls)| (power_of(nanos), calls));
    let lowest = powers().map(|(power, _)| power).min().unwrap_or(0);
    let highest = powers().map(|(power, _)| power).max().unwrap_or(0);
    let step = (highest - lowest + 1).div_ceil(u32::from(area.height.max(2) - 1));
    let mut buckets: BTreeMap<u32, u64> =
        (lowest..=highest).step_by(step as usize).map(|power| (power, 0)).collect();
    for (power, calls) in powers() {
        *buckets.entry(power - (power - lowest) % step).or_default() += calls;
    }
    let most = buckets.values().copied().max().unwrap_or(1);
    let room = u64::from(area.width.saturating_sub(32));
    let bound = |power: u32| Nanos(1u64.checked_shl(power).unwrap_or(u64::MAX) & !1);
    for (power, calls) in buckets {
        let range =
            format!("{:>7} to {:>7} {:>11} ", bound(power), bound(power + step), count(calls));
        let bar = "█".repeat((calls * room).div_ceil(most) as usize);
        text.push_line(vec![range.into(), bar.cyan()]);
    }
    text
}

/// The text's end, which is what tells paths apart, in at most `width` columns.
fn tail(text: &str, width: u16) -> String {
    let fits = |text: &str, width: u16| Span::from(text).width() <= usize::from(width);
    if fits(text, width) {
        return text.into();
    }
    let ends = text.char_indices().rev().map(|(at, _)| &text[at..]);
    format!("…{}", ends.take_while(|end| fits(end, width.saturating_sub(1))).last().unwrap_or(""))
}
