//! A picture of every recorded ratio that has a goal.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const ROW_HEIGHT: u32 = 18;
const LABEL_WIDTH: u32 = 560;
const FONT: (&str, u32) = ("sans-serif", 15);
const RANGE: std::ops::Range<f64> = 0.4..64.0;

/// One of our interfaces beside one rival, on each device where that was the one to beat.
struct Row {
    label: String,
    goal: f64,
    ratios: Vec<(String, f64)>,
}

fn rows(record: &str) -> Result<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    for line in record.lines() {
        let entry: serde_json::Value = serde_json::from_str(line)?;
        let text = |field: &str| entry[field].as_str().context("not a record");
        let number = |field: &str| entry[field].as_f64().context("not a record");
        let goal = number("goal")?;
        let label = format!(
            "{}: {} / {}",
            text("case")?,
            text("contender")?,
            text("rival")?
        );
        let ratio = (text("device")?.to_owned(), number("ratio")?);
        match rows.iter_mut().find(|row| row.label == label) {
            _ if goal == 0.0 => {}
            Some(row) => row.ratios.push(ratio),
            None => rows.push(Row {
                label,
                goal,
                ratios: vec![ratio],
            }),
        }
    }
    rows.sort_by(|one, other| one.label.cmp(&other.label));
    Ok(rows)
}

pub fn draw(record: &Path, picture: &Path) -> Result<()> {
    let rows = rows(&fs::read_to_string(record)?)?;
    let height = ROW_HEIGHT * rows.len() as u32 + 70;
    let page = SVGBackend::new(picture, (LABEL_WIDTH + 440, height)).into_drawing_area();
    page.fill(&WHITE)?;
    let ticks = vec![0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0];
    let mut chart = ChartBuilder::on(&page)
        .margin(10)
        .margin_left(LABEL_WIDTH)
        .x_label_area_size(40)
        .build_cartesian_2d(
            RANGE.log_scale().with_key_points(ticks),
            -(rows.len() as i32)..1,
        )?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .x_label_formatter(&|times| format!("{times}x"))
        .x_desc("times as fast as the rival; | marks the goal")
        .label_style(FONT)
        .draw()?;

    let placed = || rows.iter().zip((0..).map(|index: i32| -index));
    let before = TextStyle::from(FONT).pos(Pos::new(HPos::Right, VPos::Center));
    for (row, y) in placed() {
        let (x, y) = chart.backend_coord(&(RANGE.start, y));
        page.draw_text(&row.label, &before, (x - 6, y))?;
    }
    chart.draw_series(placed().map(|(row, y)| {
        EmptyElement::at((row.goal, y)) + PathElement::new([(0, -7), (0, 7)], BLACK.stroke_width(2))
    }))?;

    let mut devices: Vec<&String> = (rows.iter())
        .flat_map(|row| row.ratios.iter().map(|(device, _)| device))
        .collect();
    devices.sort();
    devices.dedup();
    for (index, device) in devices.into_iter().enumerate() {
        let style = Palette99::pick(3 * index).mix(0.8).filled();
        let dots = placed().flat_map(|(row, y)| {
            let here = row.ratios.iter().filter(|(name, _)| name == device);
            here.map(move |(_, times)| (times.clamp(RANGE.start, RANGE.end), y))
        });
        chart
            .draw_series(dots.map(|at| Circle::new(at, 4, style)))?
            .label(device)
            .legend(move |at| Circle::new(at, 4, style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .background_style(WHITE)
        .label_font(FONT)
        .draw()?;
    Ok(page.present()?)
}
