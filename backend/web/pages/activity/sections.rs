//! Arranges the panels on the Activity page: the pinned ones, the overview, and then each section.

use super::cards::{Card, CardBuilder, PinButton};
use super::missing::{self, MissingPanels};
use crate::chart::{OVERVIEW, Panel, SECTIONS};
use crate::web::pages::View;
use crate::web::{WebResult, path_segment};

pub struct Section {
    pub id: &'static str,
    pub title: &'static str,
    pub cards: Vec<Card>,
    /// The panels that have nothing to draw in this range. Each takes one line.
    pub empty: Vec<Card>,
    /// The panels that the endpoint's sources cannot fill.
    pub missing: Vec<MissingPanels>,
}

pub struct Sections {
    /// The pinned panels and the overview, which are always in view.
    pub top: Vec<Section>,
    pub folding: Vec<Section>,
}

impl Sections {
    /// Each panel appears once, so a panel at the top is left out of its own section.
    pub fn new(builder: &CardBuilder<'_>, custom: &[Panel], pins: &[String]) -> WebResult<Self> {
        let all = || SECTIONS.iter().flat_map(|section| &section.panels).chain(custom);
        let available =
            |id: &str| all().find(|panel| panel.id == id && panel.is_available(builder.available));
        let pinned: Vec<&Panel> = pins.iter().filter_map(|id| available(id)).collect();
        let overview = OVERVIEW.iter().filter_map(|choices| choices.iter().find_map(|id| available(id)));
        let overview: Vec<&Panel> = overview.filter(|panel| !pins.contains(&panel.id)).collect();
        let is_on_top = |panel: &Panel| pinned.iter().chain(&overview).any(|top| top.id == panel.id);

        let section = |id, title, shown: &[&Panel], missing| -> WebResult<Section> {
            let cards = shown.iter().map(|panel| card_with_pin(builder, panel, pins));
            let (empty, cards) =
                cards.collect::<WebResult<Vec<Card>>>()?.into_iter().partition(Card::is_empty);
            Ok(Section { id, title, cards, empty, missing })
        };
        let mut top = vec![
            section("pinned", "Pinned", &pinned, Vec::new())?,
            section("overview", "Overview", &overview, Vec::new())?,
        ];
        let mut folding = Vec::new();
        let listed = SECTIONS.iter().map(|section| (section.id, section.title, section.panels.as_slice()));
        for (id, title, panels) in listed.chain([("custom", "Custom series", custom)]) {
            let shown: Vec<&Panel> =
                panels.iter().filter(|panel| builder.shows(panel) && !is_on_top(panel)).collect();
            folding.push(section(
                id,
                title,
                &shown,
                missing::explain(builder.scope, builder.available, panels),
            )?);
        }
        for sections in [&mut top, &mut folding] {
            sections.retain(|section| section.cards.len() + section.empty.len() + section.missing.len() > 0);
        }
        Ok(Self { top, folding })
    }
}

fn card_with_pin(builder: &CardBuilder<'_>, panel: &Panel, pins: &[String]) -> WebResult<Card> {
    let scope = builder.scope;
    let mut card = builder.card(panel)?;
    card.pin = scope.layout.viewer.is_admin().then(|| PinButton {
        href: scope.api_href(&format!("/pins/{}", path_segment(&panel.id)), &View::default()),
        is_pinned: pins.contains(&panel.id),
    });
    Ok(card)
}
