//! Chooses the type and the meaning of single values, or of lists' items, from their tally.
//!
//! A choice loses nothing that could be an id. Wherever it is a close one, or would have rows
//! rejected, a note names the cell that decided it and the way out.

use super::column::Meaning;
use super::form::Form;
use super::hints::Hint;
use super::tally::{FILLERS, NUMBERS, Tally};
use crate::TimeFormat;
use crate::types::ValueType;

pub(super) struct Verdict {
    pub(super) ty: ValueType,
    pub(super) meaning: Meaning,
    pub(super) evidence: String,
    /// Goes on from `column "name" `.
    pub(super) note: Option<String>,
}

impl Verdict {
    pub(super) fn new(ty: ValueType, meaning: Meaning, evidence: impl Into<String>) -> Self {
        Self {
            ty,
            meaning,
            evidence: evidence.into(),
            note: None,
        }
    }

    pub(super) fn noting(self, note: String) -> Self {
        let note = Some(note);
        Self { note, ..self }
    }
}

/// All that is known of some values.
pub(super) struct Case<'a> {
    pub(super) tally: &'a Tally,
    pub(super) hint: Hint,
    /// False if the hint comes from elsewhere, such as a typed header.
    pub(super) is_hinted_by_name: bool,
    pub(super) has_typed_header: bool,
    /// The type that a typed file or header gives them.
    pub(super) declared: Option<ValueType>,
    pub(super) time_format: Option<&'a TimeFormat>,
    /// Whether the sample has integers without quotes elsewhere, so that quotes here were chosen.
    pub(super) quotes_tell: bool,
    /// Whether every value must fit. A partition's value stands for whole files.
    pub(super) is_strict: bool,
    pub(super) are_items: bool,
}

impl Case<'_> {
    pub(super) fn verdict(&self) -> Verdict {
        const TRUTHS: [Form; 2] = [Form::Truth, Form::YesOrNo];
        let is_label = self.hint == Hint::Label;
        // Parts of a data set may write one column in two ways, and `import` reads both.
        let is_mixed = |form| self.tally.has(form) && self.tally.has(Form::Integer);
        let truths: &[Form] = match self.tally.wholes {
            Some((0.., ..=1)) if is_mixed(Form::Truth) => &[Form::Truth, Form::Integer],
            _ if is_label => &TRUTHS,
            _ => &[Form::Truth],
        };
        let times: &[Form] = match is_mixed(Form::Time) && self.tally.is_in_years(1980, 2100) {
            true => &[Form::Time, Form::Integer],
            false => &[Form::Time],
        };
        if self.tally.values == 0 {
            self.without_values()
        } else if self.are(times) {
            let verdict = Verdict::new(ValueType::Timestamp, Meaning::Time, "dates or times");
            self.with_strays(verdict, times)
        } else if self.are(truths) {
            let meaning = if is_label {
                Meaning::Label
            } else {
                Meaning::Measure
            };
            let evidence = format!("true or false{}", self.named());
            self.with_strays(Verdict::new(ValueType::Bool, meaning, evidence), truths)
        } else if self.are(&NUMBERS) {
            match self.of_numbers() {
                verdict if verdict.ty == ValueType::String => self.with_total(verdict),
                verdict => self.with_strays(verdict, &NUMBERS),
            }
        } else {
            self.with_total(self.of_text())
        }
    }

    /// Whether the values have one of `forms`, but for fillers and a few that must be slips.
    fn are(&self, forms: &[Form]) -> bool {
        let tally = self.tally;
        let fitting = tally.count(forms);
        if self.is_strict || fitting == 0 {
            return fitting == tally.values;
        }
        let strays = tally.values - fitting - tally.count(&FILLERS);
        let are_few = 50 * strays <= fitting || (strays == 1 && fitting >= 2);
        // Among whole numbers, `85123A` shows them all to be codes.
        let may_be_ids = forms == NUMBERS
            && !self.hint.is_number()
            && (self.hint.is_id()
                || self.hint == Hint::Text
                || (!tally.has(Form::Fraction) && (self.are_items || tally.has(Form::Code))));
        strays == 0 || (are_few && !may_be_ids)
    }

    fn with_strays(&self, verdict: Verdict, forms: &[Form]) -> Verdict {
        let tally = self.tally;
        let strays = tally.values - tally.count(forms);
        let is_stray = |form: Form| !forms.contains(&form) && !form.is_doubt();
        let Some(stray) = tally.first(is_stray) else {
            return verdict;
        };
        let is = |form| {
            tally
                .example(form)
                .is_some_and(|first| first.text == stray.text)
        };
        let remedy = match stray.text.as_str() {
            _ if is(Form::Total) => "that is right if it is a row of sums or types".to_owned(),
            text if is(Form::Placeholder) => format!("pass --null '{text}' to read it as null"),
            _ => "correct it, name it with --null, or declare the column a string".to_owned(),
        };
        let others = match strays {
            1 => String::new(),
            _ => format!(" ({strays} of {} values do not fit)", tally.values),
        };
        let ty = verdict.ty.name();
        let note =
            format!("holds {ty}, but {stray}{others}. `import` rejects such a row; {remedy}");
        Verdict {
            evidence: format!("{}; {stray}", verdict.evidence),
            note: Some(match verdict.note {
                Some(earlier) => format!("{earlier}. It {note}"),
                None => note,
            }),
            ..verdict
        }
    }

    /// Any text fits a string column, so a row of sums would be imported like the rest.
    fn with_total(&self, verdict: Verdict) -> Verdict {
        let is_rare = 2 * self.tally.count(&[Form::Total]) <= self.tally.values;
        match (self.tally.closing_total.as_ref()).filter(|_| is_rare && !self.are_items) {
            Some(total) => verdict.noting(format!(
                "ends where {total}. If that is a row of sums, delete it, or it will be imported as data"
            )),
            None => verdict,
        }
    }

    fn without_values(&self) -> Verdict {
        let ty = self.declared.unwrap_or(ValueType::String);
        let is_float = matches!(ty, ValueType::Float32 | ValueType::Float64);
        let meaning = match (ty, self.hint) {
            (ValueType::Timestamp, _) => Meaning::Time,
            (_, hint) if hint.is_id() && !is_float => Meaning::Id,
            (ValueType::String, _) => Meaning::Unclear,
            (_, Hint::Label) => Meaning::Label,
            _ => Meaning::Measure,
        };
        Verdict::new(ty, meaning, "no values in the sample")
    }

    fn of_text(&self) -> Verdict {
        let tally = self.tally;
        let is_text = |form: Form| !NUMBERS.contains(&form) && !form.is_doubt();
        let string = |meaning, evidence: String| Verdict::new(ValueType::String, meaning, evidence);
        let (numbers, times) = (tally.count(&NUMBERS), tally.count(&[Form::Time]));
        let real = tally.values - tally.count(&FILLERS);
        let odd = tally.first(|form| is_text(form) && !FILLERS.contains(&form));
        let Some(odd) = odd.or(tally.first(is_text)) else {
            return string(Meaning::Id, "text".into());
        };
        if let Some(amount) = tally.example(Form::Amount)
            && !(self.hint.is_id() || self.hint == Hint::Text)
            && 10 * (numbers + tally.count(&[Form::Amount])) >= 9 * real
        {
            return string(Meaning::Unclear, format!("numbers with a unit: {amount}")).noting(
                format!(
                    "is a string because {amount}; remove the unit from the cells to have numbers"
                ),
            );
        }
        let untimely = tally.first(|form| form != Form::Time && !FILLERS.contains(&form));
        let looks_dated = |text: &str| {
            text.contains(|c: char| c.is_ascii_digit()) && text.contains(['/', '-', '.', ':', '_'])
        };
        if let Some(cell) = untimely
            && (2 * times > real
                || (self.hint.is_time() && numbers == 0 && looks_dated(&cell.text)))
        {
            return string(Meaning::Unclear, format!("not read as times: {cell}")).noting(format!(
                "is a string because {cell}; if those are times, describe them with --time-format, \
                 here and to `import`"
            ));
        }
        if self.hint == Hint::Label && numbers == 0 && !self.are_items {
            // As a feature it would give the answer away.
            let verdict = string(Meaning::Unclear, format!("text{}", self.named()));
            return verdict.noting(format!(
                "is named like a label, but {odd}; make a number of it with an `expr` in the job"
            ));
        }
        if 2 * numbers < real || numbers == 0 {
            return string(Meaning::Id, format!("text, such as {}", odd.quoted()));
        }
        let evidence = format!("{numbers} of {} are numbers, but {odd}", tally.values);
        if self.hint.is_id() || self.hint == Hint::Text {
            return string(Meaning::Id, evidence);
        }
        let meaning = match self.hint.is_number() || tally.has(Form::Fraction) {
            true => Meaning::Unclear,
            false => Meaning::Id,
        };
        string(meaning, evidence).noting(format!(
            "is a string because {odd}, though {numbers} of its {} values are numbers; if that \
             stands for no value, name it with --null, here and to `import`",
            tally.values
        ))
    }

    /// The part of the evidence that the name gives.
    pub(super) fn named(&self) -> &'static str {
        match self.hint {
            _ if !self.is_hinted_by_name => "",
            Hint::Id => "; named like an id",
            Hint::Category | Hint::Calendar => "; named like a category",
            Hint::Label => "; named like a label",
            _ => "",
        }
    }
}
