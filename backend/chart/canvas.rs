//! A plotters backend that writes the data of one SVG path.
//!
//! The stock SVG backend gives fixed sizes and colours. A bare path can be given a class, themed
//! and stretched, and with relative coordinates it is less than half the size.

use std::convert::Infallible;
use std::fmt::Write;

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::{
    BLACK, Cartesian2d, DrawingArea, IntoDrawingArea, PathElement, Pixel, Polygon, Rectangle,
};
use plotters_backend::{BackendColor, BackendCoord, BackendStyle, DrawingBackend, DrawingErrorKind};

/// The path's own units, which the page stretches over the plot.
pub(super) const WIDTH: i32 = 1440;
pub(super) const HEIGHT: i32 = 560;

/// Shares of the plot's width and height, from its lower left corner.
pub(super) type Point = (f64, f64);

/// Draws into one path. The template sets its colour and stroke.
pub(super) struct Pen<'a> {
    area: DrawingArea<PathData<'a>, Cartesian2d<RangedCoordf64, RangedCoordf64>>,
}

/// The `d` attribute for whatever `draw` draws.
pub(super) fn path(draw: impl FnOnce(&Pen<'_>)) -> String {
    let mut data = String::new();
    let plane = Cartesian2d::new(0.0..1.0, 1.0..0.0, (0..WIDTH, 0..HEIGHT));
    draw(&Pen { area: PathData(&mut data).into_drawing_area().apply_coord_spec(plane) });
    data
}

// Writing to a string cannot fail, so the results of drawing are dropped.
impl Pen<'_> {
    pub fn line(&self, points: Vec<Point>) {
        self.area.draw(&PathElement::new(points, BLACK)).ok();
    }

    pub fn dot(&self, at: Point) {
        self.area.draw(&Pixel::new(at, BLACK)).ok();
    }

    pub fn polygon(&self, points: Vec<Point>) {
        self.area.draw(&Polygon::new(points, BLACK)).ok();
    }

    pub fn rectangle(&self, corner: Point, opposite: Point) {
        self.area.draw(&Rectangle::new([corner, opposite], BLACK)).ok();
    }
}

struct PathData<'a>(&'a mut String);

type Drawn = Result<(), DrawingErrorKind<Infallible>>;

impl PathData<'_> {
    fn trace(&mut self, points: impl IntoIterator<Item = BackendCoord>, ending: &str) -> Drawn {
        let mut points = points.into_iter();
        let Some(mut last) = points.next() else { return Ok(()) };
        write!(self.0, "M{} {}l", last.0, last.1).ok();
        for point in points {
            self.number(point.0 - last.0);
            self.number(point.1 - last.1);
            last = point;
        }
        self.0.push_str(ending);
        Ok(())
    }

    fn number(&mut self, number: i32) {
        if number >= 0 && !self.0.ends_with('l') {
            self.0.push(' ');
        }
        write!(self.0, "{number}").ok();
    }
}

impl DrawingBackend for PathData<'_> {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        (WIDTH as u32 + 1, HEIGHT as u32 + 1)
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        Ok(())
    }

    /// A line of no length, whose round caps make a dot however the plot is stretched.
    fn draw_pixel(&mut self, point: BackendCoord, _: BackendColor) -> Drawn {
        self.trace([point, point], "")
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        points: I,
        _: &S,
    ) -> Drawn {
        self.trace(points, "")
    }

    fn fill_polygon<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        points: I,
        _: &S,
    ) -> Drawn {
        self.trace(points, "z")
    }

    fn draw_rect<S: BackendStyle>(&mut self, from: BackendCoord, to: BackendCoord, _: &S, _: bool) -> Drawn {
        write!(self.0, "M{} {}H{}V{}H{}z", from.0, from.1, to.0, to.1, from.0).ok();
        Ok(())
    }
}
