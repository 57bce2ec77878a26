//! What a chart shows, before anything is drawn.

use jiff::tz::TimeZone;

use crate::signal::{Histogram, UnixMs};
use crate::text::Unit;

#[derive(Clone, Debug)]
pub struct Chart {
    pub(super) x: XAxis,
    /// Where each of a line's values lies: for time, the middle of its step.
    pub(super) xs: Vec<f64>,
    pub unit: Unit,
    pub scale: Scale,
    pub shape: Shape,
    /// The top of the y axis, where a peak is cut off so that it does not flatten the other values.
    pub ceiling: Option<f64>,
    /// A large chart has more ticks, and writes its events' names above the plot.
    pub large: bool,
    /// Whether the page can hide a line when its entry in the legend is pressed.
    pub can_hide: bool,
    /// Whether the legend gives each line's latest value or total beside its name.
    pub has_legend_values: bool,
    /// The length of the rolling window that each value covers, where that is more than its step.
    pub window: Option<String>,
    pub lines: Vec<Line>,
    pub spans: Vec<Span>,
    pub marks: Vec<Mark>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug)]
pub(super) enum XAxis {
    Time { edges: Vec<UnixMs>, zone: TimeZone },
    Quantity(Unit),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Scale {
    #[default]
    Linear,
    Log,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    #[default]
    Lines,
    /// Parts of a whole, each on top of the one before.
    Stacked,
    /// Events in each step, stacked in the same way.
    Bars,
    /// A histogram for each step. The lines then only feed the tooltip.
    Heatmap(Vec<Option<Histogram>>),
}

impl Chart {
    /// Step `i` runs from `edges[i]` to `edges[i + 1]`.
    pub fn over_time(edges: &[UnixMs], zone: TimeZone, unit: Unit) -> Self {
        let middles = edges.windows(2).map(|step| (step[0].0 as f64 + step[1].0 as f64) / 2.0).collect();
        Self::new(XAxis::Time { edges: edges.to_vec(), zone }, middles, unit)
    }

    /// Makes a chart against another quantity, whose values are `xs`. Lines join them in that order.
    pub fn against(x_unit: Unit, xs: Vec<f64>, unit: Unit) -> Self {
        Self::new(XAxis::Quantity(x_unit), xs, unit)
    }

    fn new(x: XAxis, xs: Vec<f64>, unit: Unit) -> Self {
        Self {
            x,
            xs,
            unit,
            scale: Scale::Linear,
            ceiling: None,
            shape: Shape::Lines,
            large: false,
            can_hide: false,
            has_legend_values: true,
            window: None,
            lines: Vec::new(),
            spans: Vec::new(),
            marks: Vec::new(),
            targets: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.iter().all(Line::is_empty)
    }

    pub(super) fn is_stacked(&self) -> bool {
        matches!(self.shape, Shape::Stacked | Shape::Bars)
    }
}

#[derive(Clone, Debug)]
pub struct Line {
    pub label: String,
    pub colour: Colour,
    pub stroke: Stroke,
    /// `None` is a gap.
    pub values: Vec<Option<f64>>,
    /// The same series in the period that this one is compared with.
    pub earlier: Option<Vec<Option<f64>>>,
    /// A band around the line, such as the lowest and highest of many replicas.
    pub spread: Option<Vec<Option<(f64, f64)>>>,
    pub certainty: Option<Certainty>,
    /// Steps that fell between two scrapes. They are no gap, so the line passes over them.
    pub skipped: Vec<bool>,
    /// Listed in the legend, but left out of the plot and its axis.
    pub hidden: bool,
}

impl Line {
    pub fn new(label: &str, colour: Colour, values: Vec<Option<f64>>) -> Self {
        Self {
            label: printable(label),
            colour,
            stroke: Stroke::Solid,
            values: values.into_iter().map(|value| value.filter(|value| value.is_finite())).collect(),
            earlier: None,
            spread: None,
            certainty: None,
            skipped: Vec::new(),
            hidden: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.iter().all(Option::is_none)
    }

    /// If the percentile at this step lies past the histogram's last bucket, gives that bucket's edge.
    pub fn exceeded_edge(&self, step: usize) -> Option<f64> {
        let certainty = self.certainty.as_ref()?;
        (*certainty.lows.get(step)?).filter(|_| certainty.highs.get(step) == Some(&None))
    }

    /// Formats the value at this step, or gives `None` for a gap.
    pub fn text_at(&self, step: usize, format: impl Fn(f64) -> String) -> Option<String> {
        let value = (*self.values.get(step)?)?;
        Some(self.exceeded_edge(step).map_or_else(|| format(value), |edge| format!("over {}", format(edge))))
    }

    /// Whether the value at this step rests on too few observations.
    pub fn is_thin(&self, step: usize) -> bool {
        let thin =
            |certainty: &Certainty| certainty.counts.get(step).is_some_and(|&count| count < certainty.needs);
        self.values.get(step).is_some_and(Option::is_some) && self.certainty.as_ref().is_some_and(thin)
    }
}

/// What is certain about a percentile at each step.
#[derive(Clone, Debug, Default)]
pub struct Certainty {
    pub counts: Vec<u64>,
    pub lows: Vec<Option<f64>>,
    /// `None` past the last bucket.
    pub highs: Vec<Option<f64>>,
    /// With fewer observations than this, the line is faint.
    pub needs: u64,
    /// What was counted: `request`.
    pub noun: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stroke {
    Solid,
    /// The area under the line is tinted too.
    Filled,
    Dashed,
    /// The line has a dot at each value.
    Dotted,
}

/// The colours differ in lightness as well as hue, for colour-blind readers.
/// `chart.css` holds the dark theme's shades.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    Indigo,
    Teal,
    Amber,
    Pink,
    Sky,
    Olive,
    Plum,
    Brown,
    Red,
    Grey,
}

impl Colour {
    /// The colours for replicas, models and GPUs. Red is kept for errors and grey for references.
    pub const CYCLE: [Self; 8] =
        [Self::Indigo, Self::Teal, Self::Amber, Self::Pink, Self::Sky, Self::Olive, Self::Plum, Self::Brown];

    pub fn class(self) -> &'static str {
        self.class_and_hex().0
    }

    pub fn hex(self) -> &'static str {
        self.class_and_hex().1
    }

    fn class_and_hex(self) -> (&'static str, &'static str) {
        match self {
            Self::Indigo => ("indigo", "#5555e0"),
            Self::Teal => ("teal", "#0fa396"),
            Self::Amber => ("amber", "#d17f00"),
            Self::Pink => ("pink", "#d9468f"),
            Self::Sky => ("sky", "#2699e6"),
            Self::Olive => ("olive", "#6f8f14"),
            Self::Plum => ("plum", "#7a2f9e"),
            Self::Brown => ("brown", "#85502b"),
            Self::Red => ("red", "#d42f37"),
            Self::Grey => ("grey", "#82868f"),
        }
    }
}

/// The variants are in the order of their severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Plain,
    Info,
    Good,
    Warn,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Info => "info",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }

    pub(super) fn colour(self) -> Colour {
        match self {
            Self::Plain => Colour::Grey,
            Self::Info => Colour::Indigo,
            Self::Good => Colour::Teal,
            Self::Warn => Colour::Amber,
            Self::Bad => Colour::Red,
        }
    }
}

/// A shaded stretch of the x axis. On a time axis, x is in Unix milliseconds.
#[derive(Clone, Debug)]
pub struct Span {
    pub from: f64,
    pub to: f64,
    pub tone: Tone,
    pub label: String,
}

impl Span {
    pub fn new(from: f64, to: f64, tone: Tone, label: &str) -> Self {
        Self { from, to, tone, label: printable(label) }
    }
}

/// A vertical line at one place on the x axis.
#[derive(Clone, Debug)]
pub struct Mark {
    pub x: f64,
    pub tone: Tone,
    pub label: String,
}

impl Mark {
    pub fn new(x: f64, label: &str) -> Self {
        Self { x, tone: Tone::Plain, label: printable(label) }
    }
}

/// A horizontal line, such as an objective's limit.
#[derive(Clone, Debug)]
pub struct Target {
    pub y: f64,
    pub label: String,
}

impl Target {
    pub fn new(y: f64, label: &str) -> Self {
        Self { y, label: printable(label) }
    }
}

/// XML forbids these characters even when they are escaped, and one would spoil a whole SVG file.
pub(super) fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'), " ")
}

/// Cuts the text to `most` characters, the last of which is then an ellipsis.
pub(super) fn shortened(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}
