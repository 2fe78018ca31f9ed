//! What a column's name suggests. A hint only chooses among readings that the values allow.

/// What a name suggests that its column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hint {
    /// Says that it is one: `item_id`, `sku`.
    Id,
    /// Names a thing or a class, which a number can only stand for: `item`, `country`.
    Category,
    /// A part of the calendar: `hour`, `month`.
    Calendar,
    Label,
    /// A day, and never a length of time.
    Date,
    /// A moment or a length of time.
    Time,
    Measure,
    Text,
    /// The index that pandas writes.
    RowNumber,
    None,
}

const IDS: &str = "id ids uid uuid guid key code sku asin isbn ean upc gtin barcode zip zipcode \
    postcode phone no nr hash idx pk fk sk token";
/// Words that end as `userid` does.
const NOT_IDS: &str = "acid android avoid bid bids fluid grid humid hybrid invalid kid kids liquid \
    paid prepaid rapid solid unpaid valid void";
const CATEGORIES: &str = "user item session product customer visitor member account order invoice \
    movie video song track artist album author book article news post ad advertiser campaign \
    creative publisher site app shop store seller merchant vendor brand category cat genre tag \
    topic channel device os browser country city region gender type occupation segment cluster \
    bucket slot";
const CALENDAR: &str = "hour weekday dayofweek dow week month quarter year";
const LABELS: &str = "label target y click clicked clk conversion converted purchase purchased \
    like liked rating";
const DATES: &str = "date dt ds ymd yyyymmdd birthday birthdate dob";
const TIMES: &str = "ts at day created updated modified epoch stamp";
const MEASURES: &str = "price cost amount amt revenue sales spend fee tax discount salary income \
    budget balance profit value count cnt num n total sum avg mean std min max qty quantity score \
    rate ratio ctr cvr pct percent prob probability weight height width length size distance \
    duration age views clicks likes followers population bytes lat latitude lon lng longitude \
    temperature per";
const UNITS: &str =
    "ms millis micros nanos sec secs seconds minutes hours days cents usd eur dwell";
const TEXTS: &str = "title name description text comment review query url path address version";
const ID_LISTS: &str = "ids hist history items products tags genres categories keywords \
    impressions candidates negatives";
const LISTS: &str = "seq sequence list";
const VECTORS: &str = "emb embedding embeddings vec vector hot";
const ROW_NUMBERS: [&str; 3] = ["Unnamed: 0", "index", "__index_level_0__"];

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

impl Hint {
    /// In English the last word says most: `user_id_count` is a count, and `price_id` an id.
    pub(super) fn of(name: &str) -> Self {
        let words = words(name);
        let (Some(first), Some(last)) = (words.first(), words.last()) else {
            return Self::None;
        };
        let has = |list| words.iter().any(|word| is_in(list, word));
        let has_part = |part| words.iter().any(|word| word.contains(part));
        let is_question = is_in("is has was", first);
        let is_whole_name = words.len() == 1 + usize::from(is_question);
        let ends_as_id =
            (last.ends_with("id") || last.ends_with("ids")) && !is_in(NOT_IDS, last.as_str());
        match () {
            _ if ROW_NUMBERS.contains(&name) => Self::RowNumber,
            _ if is_whole_name && is_in(LABELS, last) => Self::Label,
            _ if is_question => Self::None,
            _ if is_in("num n count", first) || is_in(MEASURES, last) => Self::Measure,
            _ if is_in(IDS, last) || ends_as_id || first == "id" => Self::Id,
            _ if last == "number" && (has(CATEGORIES) || has(IDS)) => Self::Id,
            _ if first == "label" => Self::Label,
            _ if is_in(VECTORS, last) => Self::Measure,
            _ if has(DATES) || (last.ends_with("date") && last != "candidate") => Self::Date,
            _ if has("of") && has(CALENDAR) && !has(MEASURES) => Self::Calendar,
            _ if has(TIMES) || has_part("time") => Self::Time,
            _ if has(MEASURES) || has(UNITS) => Self::Measure,
            _ if has("id ids") && !is_in(TEXTS, last) => Self::Id,
            _ if is_in(CATEGORIES, last) => Self::Category,
            _ if is_in(CALENDAR, last) => Self::Calendar,
            _ if is_in(TEXTS, last) => Self::Text,
            _ if has_part("date") && !has_part("candidate") => Self::Time,
            _ => Self::None,
        }
    }

    pub(super) fn is_id(self) -> bool {
        matches!(self, Self::Id | Self::Category)
    }

    pub(super) fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Time)
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Measure | Self::Label)
    }
}

pub(super) fn names_a_list(name: &str) -> bool {
    let is_list = |word: &String| is_in(LISTS, word) || is_in(ID_LISTS, word);
    names_a_vector(name) || (Hint::of(name) != Hint::Measure && words(name).iter().any(is_list))
}

/// `history` and `item_seq` do, and `wait_seq` does not.
pub(super) fn names_a_list_of_ids(name: &str) -> bool {
    let is_of_ids = |word: &String| is_in(ID_LISTS, word) || is_in(CATEGORIES, word);
    names_a_list(name) && words(name).iter().any(is_of_ids)
}

pub(super) fn names_a_vector(name: &str) -> bool {
    words(name).last().is_some_and(|last| is_in(VECTORS, last))
}

/// The words of `user_id`, `userId`, `UserID` or `user id 2`, in lower case and without numbers.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower) = (String::new(), false);
    for c in name.chars() {
        if !c.is_alphabetic() || (follows_lower && c.is_uppercase()) {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase().filter(|c| c.is_alphabetic()));
        follows_lower = c.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::Hint;

    #[test]
    fn the_last_word_says_most() {
        let cases = [
            (
                Hint::Id,
                "userId CustomerID userid candidate_id id_user StockCode order_number",
            ),
            (Hint::Category, "item user.country cat_1 ad_slot"),
            (Hint::Calendar, "month day_of_week hour_of_day"),
            (Hint::Measure, "watch_ms"),
            (
                Hint::Measure,
                "user_id_count num_ids clicks_per_user UnitPrice lifetime_value",
            ),
            (Hint::Label, "click is_click Rating label_2"),
            (Hint::Date, "InvoiceDate ds orderdate"),
            (Hint::Time, "timestamp created_at play_time_ms"),
            (Hint::None, "paid bid is_user candidate f1"),
        ];
        for (hint, names) in cases {
            for name in names.split(' ') {
                assert_eq!(Hint::of(name), hint, "{name}");
            }
        }
    }
}
