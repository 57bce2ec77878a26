//! A term picks some rows of one metric, reads them one way, and combines them into one value for each
//! model or GPU.

use std::sync::Arc;

use crate::exposition::Labels;
use crate::signal::{Label, ServingRole};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TermKind {
    Gauge,
    Counter,
    Histogram,
    /// A counter's increase per second, by the sample's own timestamps if it has them.
    Rate,
    /// How far a gauge moved since the last scrape, up or down.
    Change,
    /// 1 when a gauge takes a new value other than zero.
    Changes,
}

impl TermKind {
    /// This name is part of a series' stored identity, so it must never change.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gauge => "gauge",
            Self::Counter => "counter",
            Self::Histogram => "histogram",
            Self::Rate => "rate",
            Self::Change => "change",
            Self::Changes => "changes",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Sum,
    Mean,
    Lowest,
    Highest,
    /// The number of series.
    Count,
}

/// What a term has one value for. The rule's signal decides, unless the term says.
#[derive(Clone, Debug)]
pub enum Scope {
    Target,
    Model,
    /// A GPU or a slice of one.
    Gpu,
    /// A whole GPU, although its slices repeat the value.
    Board,
    /// A model, and the part that the labels name.
    Part(fn(&Labels<'_>) -> String),
    /// A model, and this part.
    Named(Label),
}

/// Where a series names the code of the events that it counts.
#[derive(Clone, Copy)]
pub enum Code {
    InLabel(&'static str),
    InValue,
}

#[derive(Clone)]
enum Condition {
    Label { name: String, values: Vec<String>, wanted: bool },
    Labels(fn(&Labels<'_>) -> bool),
    Help { word: &'static str, wanted: bool },
    Role { role: ServingRole, wanted: bool },
}

#[derive(Clone)]
pub struct Term {
    pub name: String,
    pub kind: TermKind,
    pub prefixed: bool,
    pub scale: f64,
    pub combine: Combine,
    pub scope: Option<Scope>,
    /// Rows that differ only in labels for which this holds are one series, read at its highest.
    pub repeats_over: fn(&str) -> bool,
    /// Takes the value from the labels of an `_info` series.
    pub from_labels: Option<fn(&Labels<'_>) -> Option<f64>>,
    /// Makes a histogram of codes: what a series rose by goes to the bucket of the code that it names.
    pub code: Option<Code>,
    /// The gauge that weighs each row in a mean, and the label that pairs its rows with these.
    pub weight: Option<(Arc<Term>, &'static str)>,
    /// The term is read even if the target's selector does not match its rows.
    pub shared: bool,
    /// The series appears with its first event, so it counts from zero. Any other new series of an exporter
    /// is a baseline.
    pub appears_on_use: bool,
    /// The term's index in `Table::terms`.
    pub index: usize,
    conditions: Vec<Condition>,
}

pub fn gauge(name: &str) -> Term {
    Term::new(name, TermKind::Gauge)
}

pub fn counter(name: &str) -> Term {
    Term::new(name, TermKind::Counter)
}

/// Reads a histogram, which is named without `_bucket`, `_sum` or `_count`.
pub fn histogram(name: &str) -> Term {
    Term::new(name, TermKind::Histogram)
}

pub fn rate(name: &str) -> Term {
    Term::new(name, TermKind::Rate)
}

pub fn change(name: &str) -> Term {
    Term::new(name, TermKind::Change)
}

pub fn changes(name: &str) -> Term {
    Term::new(name, TermKind::Changes)
}

impl Term {
    fn new(name: &str, kind: TermKind) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            prefixed: true,
            scale: 1.0,
            combine: Combine::Sum,
            scope: None,
            repeats_over: |_| false,
            from_labels: None,
            code: None,
            weight: None,
            shared: false,
            appears_on_use: false,
            index: 0,
            conditions: Vec::new(),
        }
    }

    /// The name is complete: the dialect's prefix does not go before it.
    pub fn bare(self) -> Self {
        Self { prefixed: false, ..self }
    }

    /// Keeps rows whose label has one of these values. `""` stands for no such label.
    pub fn only(self, label: &str, values: &[&str]) -> Self {
        self.with_label(label, values, true)
    }

    pub fn except(self, label: &str, values: &[&str]) -> Self {
        self.with_label(label, values, false)
    }

    pub fn matching(mut self, test: fn(&Labels<'_>) -> bool) -> Self {
        self.conditions.push(Condition::Labels(test));
        self
    }

    /// Keeps the rows of servers that have this role.
    pub fn only_on(mut self, role: ServingRole) -> Self {
        self.conditions.push(Condition::Role { role, wanted: true });
        self
    }

    /// Leaves out the rows of servers that have this role, because another role counts the same work.
    pub fn except_on(mut self, role: ServingRole) -> Self {
        self.conditions.push(Condition::Role { role, wanted: false });
        self
    }

    /// Keeps the rows only if the `# HELP` line has, or lacks, this word. It is for a metric whose meaning
    /// changed while its name stayed.
    pub fn if_help_has(mut self, word: &'static str, wanted: bool) -> Self {
        self.conditions.push(Condition::Help { word, wanted });
        self
    }

    pub fn scaled(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    pub fn combined(self, combine: Combine) -> Self {
        Self { combine, ..self }
    }

    pub fn averaged(self) -> Self {
        self.combined(Combine::Mean)
    }

    /// Takes a weighted mean, or a plain one if any row lacks its weight.
    pub fn weighted_by(self, weight: Term, paired_by: &'static str) -> Self {
        Self { weight: Some((Arc::new(weight), paired_by)), ..self.averaged() }
    }

    pub fn per(self, scope: Scope) -> Self {
        Self { scope: Some(scope), ..self }
    }

    pub fn repeated_over(self, repeats_over: fn(&str) -> bool) -> Self {
        Self { repeats_over, ..self }
    }

    pub fn read_from_labels(self, read: fn(&Labels<'_>) -> Option<f64>) -> Self {
        Self { from_labels: Some(read), ..self }
    }

    pub fn by_code(self, code: Code) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    pub fn appearing_on_use(self) -> Self {
        Self { appears_on_use: true, ..self }
    }

    pub fn skipped_role(&self) -> Option<ServingRole> {
        self.conditions.iter().find_map(|condition| match condition {
            Condition::Role { role, wanted: false } => Some(*role),
            _ => None,
        })
    }

    /// Whether the term reads a row that has these labels and comes from a server of this role.
    pub fn takes<'a>(
        &self,
        labels: &Labels<'_>,
        server_role: Option<ServingRole>,
        mut help: impl FnMut() -> &'a str,
    ) -> bool {
        self.conditions.iter().all(|condition| match condition {
            Condition::Label { name, values, wanted } => {
                let value = labels.get(name);
                values.iter().any(|listed| listed == value) == *wanted
            }
            Condition::Labels(test) => test(labels),
            Condition::Help { word, wanted } => help().contains(word) == *wanted,
            Condition::Role { role, wanted } => (server_role == Some(*role)) == *wanted,
        })
    }

    /// Says which series it reads, in a form that a later release spells the same way.
    pub fn describe(&self, out: &mut String) {
        out.push_str(&self.name);
        for condition in &self.conditions {
            if let Condition::Label { name, values, wanted } = condition {
                out.extend([",", name, if *wanted { "=" } else { "!=" }, &values.join("|")]);
            }
        }
        out.push(';');
    }

    fn with_label(mut self, label: &str, values: &[&str], wanted: bool) -> Self {
        let values = values.iter().map(|value| (*value).to_owned()).collect();
        self.conditions.push(Condition::Label { name: label.to_owned(), values, wanted });
        self
    }
}
