//! What is on the screen, and what the keys do to it.

use super::timeline::Timeline;
use crate::commands::top::Args;
use crate::commands::top::rows::{self, Column, Context, View};
use iotape_analyze::latency::{Subject, Usage};
use iotape_model::Glob;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;
use std::time::{Duration, Instant};

pub const TABS: [View; 4] = [View::Process, View::Container, View::File, View::Device];
const PAGE: isize = 10;
/// A saved trace plays at its own pace, within these bounds for a frame.
const PACE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// One step of drilling down.
pub struct Level {
    pub view: View,
    /// The name of the row that led here.
    pub title: String,
    pub filter: String,
    /// The row that the user has moved to. The cursor stays with it when the order changes.
    chosen: Option<Subject>,
    pub table: TableState,
}

impl Level {
    fn new(view: View, title: String) -> Level {
        Level { view, title, filter: String::new(), chosen: None, table: TableState::default() }
    }
}

pub struct State {
    pub context: Context,
    pub timeline: Timeline,
    pub sort: Column,
    pub level: Level,
    /// The levels above, and the row that was entered in each.
    pub above: Vec<Level>,
    within: Vec<Subject>,
    pub is_typing: bool,
    pub shows_help: bool,
    pace: Duration,
    /// When a saved trace that is playing goes on to its next frame.
    pub next_step: Option<Instant>,
}

impl State {
    pub fn new(args: &Args, context: Context) -> State {
        State {
            timeline: Timeline::new(context.is_live),
            context,
            sort: args.sort,
            level: Level::new(args.by, String::new()),
            above: Vec::new(),
            within: Vec::new(),
            is_typing: false,
            shows_help: false,
            pace: Duration::from(args.interval).clamp(PACE[0], PACE[1]),
            next_step: None,
        }
    }

    /// The rows that pass the filter, in order. The cursor is put on the chosen one.
    pub fn rows(&mut self) -> Vec<(Subject, Usage)> {
        let Some(frame) = self.timeline.shown() else { return Vec::new() };
        let mut rows = rows::sorted(frame, self.level.view, &self.within, self.sort);
        if !self.level.filter.is_empty() {
            let pattern = Glob(format!("*{}*", self.level.filter.to_lowercase()).as_str().into());
            rows.retain(|(subject, _)| {
                let [pid, unit] = rows::pid_and_unit(subject);
                let texts = [self.context.label(subject, frame), pid, unit];
                texts.iter().any(|text| pattern.matches(text.to_lowercase().as_bytes()))
            });
        }
        let chosen =
            rows.iter().position(|(subject, _)| Some(subject) == self.level.chosen.as_ref());
        let cursor = chosen.or(self.level.table.selected()).unwrap_or(0);
        self.level.table.select(Some(cursor.min(rows.len().saturating_sub(1))));
        rows
    }

    /// Steps on through a saved trace that is playing, and says whether it did.
    pub fn play(&mut self) -> bool {
        if self.next_step.is_none_or(|time| Instant::now() < time) || self.timeline.is_behind() {
            return false;
        }
        let position = self.timeline.position();
        self.timeline.go_to(position + 1);
        self.next_step = (self.timeline.position() > position).then(|| Instant::now() + self.pace);
        true
    }

    /// Takes a key, and says whether the view goes on.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return !matches!(key.code, KeyCode::Char('c' | '4' | '\\'));
        }
        if self.is_typing {
            self.type_filter(key.code);
            return true;
        }
        if std::mem::take(&mut self.shows_help) && key.code != KeyCode::Char('q') {
            return true;
        }
        let position = self.timeline.position();
        match key.code {
            KeyCode::Char('q') => return false,
            KeyCode::Char('?') | KeyCode::F(1) => self.shows_help = true,
            KeyCode::Char(digit @ '1'..='4') => self.show_tab(digit as usize - '1' as usize),
            KeyCode::Tab => self.show_tab(self.tab().map_or(0, |tab| tab + 1)),
            KeyCode::BackTab => self.show_tab(self.tab().unwrap_or(0) + TABS.len() - 1),
            KeyCode::Char('s' | '>') => self.sort_by(self.sort as usize + 1),
            KeyCode::Char('S' | '<') => self.sort_by(self.sort as usize + Column::ALL.len() - 1),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Down | KeyCode::Char('j') => self.move_cursor(1),
            KeyCode::Up | KeyCode::Char('k') => self.move_cursor(-1),
            KeyCode::PageDown => self.move_cursor(PAGE),
            KeyCode::PageUp => self.move_cursor(-PAGE),
            KeyCode::Enter => self.enter(None),
            KeyCode::Char('h') => self.enter(Some(View::Op)),
            KeyCode::Esc | KeyCode::Backspace => self.go_back(),
            KeyCode::Char(' ' | 'p') => self.pause_or_resume(),
            KeyCode::Left => self.step_to(position.saturating_sub(1)),
            KeyCode::Right => self.step_to(position + 1),
            KeyCode::Home => self.step_to(0),
            KeyCode::End => self.timeline.go_to_end(),
            _ => {}
        }
        true
    }

    /// The tab that the top level shows.
    pub fn tab(&self) -> Option<usize> {
        TABS.iter().position(|&view| view == self.above.first().unwrap_or(&self.level).view)
    }

    fn show_tab(&mut self, tab: usize) {
        self.level = Level::new(TABS[tab % TABS.len()], String::new());
        self.above.clear();
        self.within.clear();
    }

    fn sort_by(&mut self, column: usize) {
        self.sort = Column::ALL[column % Column::ALL.len()];
    }

    fn type_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(letter) => self.level.filter.push(letter),
            KeyCode::Backspace => _ = self.level.filter.pop(),
            KeyCode::Esc => (self.level.filter, self.is_typing) = (String::new(), false),
            KeyCode::Enter => self.is_typing = false,
            _ => {}
        }
    }

    fn move_cursor(&mut self, by: isize) {
        let mut rows = self.rows();
        let cursor = self.level.table.selected().unwrap_or(0).saturating_add_signed(by);
        rows.truncate(cursor + 1);
        self.level.chosen = rows.pop().map(|(subject, _)| subject);
    }

    /// Goes into the row under the cursor: to this view, or else to the next finer one.
    fn enter(&mut self, view: Option<View>) {
        self.move_cursor(0);
        let (Some(subject), Some(frame)) = (self.level.chosen.clone(), self.timeline.shown())
        else {
            return;
        };
        let finer = match subject {
            Subject::Container(_) => View::Process,
            Subject::Process(_) | Subject::FileSystem(_) => View::File,
            Subject::File(_) | Subject::Requests(_) => View::Op,
            Subject::Op(_) => return,
        };
        let mut title = self.context.label(&subject, frame);
        if let Subject::Process(process) = &subject {
            title += &format!(" ({})", process.pid);
        }
        self.above
            .push(std::mem::replace(&mut self.level, Level::new(view.unwrap_or(finer), title)));
        self.within.push(subject);
    }

    fn go_back(&mut self) {
        if std::mem::take(&mut self.level.filter).is_empty()
            && let Some(level) = self.above.pop()
        {
            self.level = level;
            self.within.pop();
        }
    }

    fn pause_or_resume(&mut self) {
        match (self.context.is_live, self.timeline.is_paused()) {
            (true, true) => self.timeline.go_to_end(),
            (true, false) => self.timeline.go_to(self.timeline.position()),
            (false, _) => self.next_step = self.next_step.xor(Some(Instant::now())),
        }
    }

    fn step_to(&mut self, number: u64) {
        self.next_step = None;
        self.timeline.go_to(number);
    }
}
