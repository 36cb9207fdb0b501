//! Parses dates and timestamps, as microseconds since 1970-01-01.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, date};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;

use crate::duration::{MICROS_PER_SECOND, parse_clock, parse_digits, split_digits};

const EPOCH: Date = date(1970, 1, 1);
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
const MONTH_NAMES: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Ordinal suffixes, prepositions and the time designator of ISO 8601.
const IGNORED_WORDS: [&str; 7] = ["st", "nd", "rd", "th", "of", "at", "t"];

/// The order of the components of an all-numeric date that does not start with a four-digit year.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DateOrder {
    /// Such a date is invalid, unless its day and month are equal.
    #[default]
    Unknown,
    DayFirst,
    MonthFirst,
    YearFirst,
}

impl DateOrder {
    /// Each variant with its name. The index in this array is the variant's code in a model file.
    pub const NAMED: [(Self, &str); 4] = [
        (Self::Unknown, ""),
        (Self::DayFirst, "dmy"),
        (Self::MonthFirst, "mdy"),
        (Self::YearFirst, "ymd"),
    ];
}

/// The settings for parsing one column of dates or timestamps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DateFormat {
    pub order: DateOrder,
    /// The `date_format` parameter: a `strptime` pattern that is tried before the built-in
    /// formats, unless it is empty.
    pub pattern: String,
    /// A timestamp with an offset is converted to this one, in seconds east of UTC. With `None`,
    /// its local time is taken as written.
    pub utc_offset: Option<i32>,
}

/// A local time as written, and its offset in seconds if it has one.
struct Timestamp {
    micros: i64,
    utc_offset: Option<i32>,
}

impl Timestamp {
    fn new(date: Date, micros_of_day: i64, utc_offset: Option<i32>) -> Self {
        let micros = date.duration_since(EPOCH).as_secs() * MICROS_PER_SECOND + micros_of_day;
        Self { micros, utc_offset }
    }

    fn from_datetime(datetime: DateTime, utc_offset: Option<i32>) -> Self {
        let micros_of_day = datetime.time().duration_since(Default::default()).as_micros();
        Self::new(datetime.date(), micros_of_day as i64, utc_offset)
    }
}

/// A format with its results on a sample of fields.
struct FormatScore {
    error_count: usize,
    /// The microseconds from the earliest to the latest parsed timestamp.
    span: i64,
    format: DateFormat,
}

impl DateFormat {
    /// Returns the microseconds since 1970-01-01, or `None` if `field` is not a date.
    #[inline]
    pub(crate) fn parse(&self, field: &[u8]) -> Option<i64> {
        let Timestamp { micros, utc_offset } = self.parse_timestamp(field)?;
        let shift =
            self.utc_offset.zip(utc_offset).map(|(to, from)| i64::from(to) - i64::from(from));
        Some(micros + shift.unwrap_or(0) * MICROS_PER_SECOND)
    }

    /// Returns the offset that `field` states, in seconds east of UTC.
    pub fn get_utc_offset(&self, field: &str) -> Option<i32> {
        self.parse_timestamp(field.trim().as_bytes())?.utc_offset
    }

    #[inline]
    fn parse_timestamp(&self, field: &[u8]) -> Option<Timestamp> {
        (!self.pattern.is_empty())
            .then(|| parse_with_pattern(&self.pattern, field))
            .flatten()
            .or_else(|| parse_components(field, self.order))
            .or_else(|| parse_iso(field))
    }

    /// Returns this format if it parses all `fields`, and otherwise the format with the order that
    /// parses the most. The order is `Unknown` if the fields do not determine it.
    pub(crate) fn adapt_to_sample(&self, fields: &[&[u8]]) -> Self {
        let score_format = |format: Self| {
            let (mut error_count, mut min, mut max) = (0_usize, i64::MAX, i64::MIN);
            for field in fields {
                match format.parse(field) {
                    Some(micros) => (min, max) = (min.min(micros), max.max(micros)),
                    None => error_count += 1,
                }
            }
            FormatScore { error_count, span: max.saturating_sub(min), format }
        };
        let FormatScore { error_count, .. } = score_format(self.clone());
        if error_count == 0 {
            return self.clone();
        }
        let with_order = |order| Self { order, pattern: String::new(), ..*self };
        let [unknown, day_first, month_first, year_first] =
            DateOrder::NAMED.map(|(order, _)| score_format(with_order(order)));
        let mut candidates = vec![day_first, month_first];
        let min_error_count = candidates[0].error_count.min(candidates[1].error_count);
        candidates.retain(|candidate| candidate.error_count == min_error_count);
        // 28/05/23 is also valid as 2028-05-23, but days that are read as years span decades.
        if (year_first.error_count, year_first.span)
            < (candidates[0].error_count, candidates[0].span)
        {
            candidates.retain(|candidate| candidate.error_count == year_first.error_count);
            candidates.push(year_first);
        }
        match candidates.as_slice() {
            [best, ..] if best.error_count >= error_count => self.clone(),
            [best] => best.format.clone(),
            _ => unknown.format,
        }
    }
}

/// Returns the month (1 to 12) of the time that is `seconds` after 1970-01-01.
pub fn get_month(seconds: f64) -> i8 {
    let days = SignedDuration::from_secs(((seconds / 86_400.0).floor() * 86_400.0) as i64);
    EPOCH.saturating_add(days).month()
}

/// Parses `field` with the `strptime` `pattern`. A month without a day means its first day.
fn parse_with_pattern(pattern: &str, field: &[u8]) -> Option<Timestamp> {
    // A date such as 011023 loses its leading zeros when it is stored as a number.
    let digit_count = pattern.len() + 2 * pattern.matches("%Y").count();
    let has_only_directives = || pattern.as_bytes().chunks(2).all(|directive| directive[0] == b'%');
    if field.len() < digit_count && field.iter().all(u8::is_ascii_digit) && has_only_directives() {
        return parse_with_pattern(
            pattern,
            &[&vec![b'0'; digit_count - field.len()], field].concat(),
        );
    }
    let mut components = BrokenDownTime::parse(pattern, field).ok()?;
    if components.month().is_some() && components.day().is_none() {
        components.set_day(Some(1)).ok()?;
    }
    // `%Y` also accepts a two-digit year, which must be left to `%y` or to the built-in formats.
    let datetime = components.to_datetime().ok().filter(|datetime| datetime.year() >= 100)?;
    Some(Timestamp::from_datetime(datetime, components.offset().map(|offset| offset.seconds())))
}

/// Parses the ISO 8601 forms that [`parse_components`] does not accept, such as `20230528T1430`.
fn parse_iso(field: &[u8]) -> Option<Timestamp> {
    let pieces = Pieces::parse(field).ok()?;
    let datetime = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let utc_offset = pieces.to_numeric_offset().map(|offset| offset.seconds());
    Some(Timestamp::from_datetime(datetime, utc_offset))
}

/// Parses a date of numbers and English names, then an optional time and zone.
#[inline]
fn parse_components(field: &[u8], order: DateOrder) -> Option<Timestamp> {
    let mut components = DateComponents::default();
    let mut rest = field;
    let (mut micros_of_day, mut utc_offset) = (0, None);
    while let [first, after_first @ ..] = rest {
        match first {
            b'0'..=b'9' => {
                let (digits, after) = split_digits(rest);
                // Web server logs and SAS put a colon between the year and the time.
                if let ([_, _, _, _], [b':', time @ ..]) = (digits, after) {
                    components.push_number(digits)?;
                    rest = time;
                    continue;
                }
                if after.first() == Some(&b':') {
                    (micros_of_day, rest) = parse_clock(rest)?;
                    // The output of ctime ends in the year.
                    if components.number_count == 1 {
                        let year;
                        (rest, year) = rest.split_at_checked(rest.len().checked_sub(4)?)?;
                        components.push_number(split_digits(year).0)?;
                    }
                    utc_offset = parse_zone(rest.trim_ascii())?;
                    break;
                }
                components.push_number(digits)?;
                rest = after;
            }
            b'-' | b'/' | b'.' | b' ' | b',' => {
                if components.number_count > 0
                    && components.separators[components.number_count - 1] == 0
                {
                    components.separators[components.number_count - 1] = *first;
                }
                rest = after_first;
            }
            // These are the first UTF-8 bytes of the Chinese and Japanese year, month and day
            // signs.
            0xe5 | 0xe6 => {
                let mut units = ["年", "月", "日"].into_iter();
                rest = units.find_map(|unit| rest.strip_prefix(unit.as_bytes()))?;
                *components.separators.get_mut(components.number_count.checked_sub(1)?)? = b'-';
            }
            _ => {
                let length = rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
                components.push_word(&rest[..length])?;
                rest = &rest[length..];
                components.starts_with_month |=
                    components.number_count == 0 && rest.starts_with(b"-");
            }
        }
    }
    (micros_of_day <= MICROS_PER_DAY).then_some(Timestamp::new(
        components.to_date(order)?,
        micros_of_day,
        utc_offset,
    ))
}

/// Parses a time zone as seconds east of UTC. Returns `None` if `text` is invalid, and `Some(None)`
/// if it is empty or an abbreviation such as `CET`, which does not determine an offset.
#[inline]
fn parse_zone(text: &[u8]) -> Option<Option<i32>> {
    match text {
        b"" => Some(None),
        b"Z" | b"z" | b"UTC" | b"GMT" => Some(Some(0)),
        [b'U', b'T', b'C', rest @ ..] | [b'G', b'M', b'T', rest @ ..] => parse_zone(rest),
        [b'+' | b'-', ..] => {
            // Go adds the zone's name after the offset.
            let text = text.split(|&byte| byte == b' ').next()?;
            let pattern = if text.len() == 5 { "%z" } else { "%:::z" };
            Some(Some(BrokenDownTime::parse(pattern, text).ok()?.offset()?.seconds()))
        }
        _ => ((3..=4).contains(&text.len()) && text.iter().all(u8::is_ascii_uppercase))
            .then_some(None),
    }
}

/// The numbers and the month name of a date, before they are assigned to year, month and day.
#[derive(Default)]
struct DateComponents {
    numbers: [i16; 3],
    /// The number of digits of each of `numbers`, or 0 if it is absent.
    digit_counts: [u8; 3],
    /// The first separator after each number, or 0.
    separators: [u8; 3],
    number_count: usize,
    named_month: Option<i16>,
    /// Whether the text starts with a name and a hyphen, as Excel's `Oct-23`, whose number is the
    /// year.
    starts_with_month: bool,
}

impl DateComponents {
    /// Appends a number. Returns `None` if it is the fourth, or does not have one to four `digits`.
    #[inline(always)]
    fn push_number(&mut self, digits: &[u8]) -> Option<()> {
        let value = parse_digits(digits).filter(|_| digits.len() <= 4)?;
        *self.numbers.get_mut(self.number_count)? = value as i16;
        self.digit_counts[self.number_count] = digits.len() as u8;
        self.number_count += 1;
        Some(())
    }

    /// Records a month name, and skips a weekday name or one of [`IGNORED_WORDS`]. Returns `None`
    /// for any other `word`, and for a second month name.
    fn push_word(&mut self, word: &[u8]) -> Option<()> {
        let abbreviates = |name: &&str| {
            let start = name.as_bytes().get(..word.len());
            word.len() >= 3 && start.is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        if IGNORED_WORDS.iter().any(|ignored| word.eq_ignore_ascii_case(ignored.as_bytes()))
            || WEEKDAY_NAMES.iter().any(abbreviates)
        {
            return Some(());
        }
        let month = MONTH_NAMES.iter().position(abbreviates)? as i16 + 1;
        self.named_month.replace(month).is_none().then_some(())
    }

    /// Assigns the numbers to year, month and day by their digit counts, and by `order` if those
    /// are ambiguous. Returns `None` if the result is not a valid date.
    #[inline(always)]
    fn to_date(&self, order: DateOrder) -> Option<Date> {
        use DateOrder::{DayFirst, MonthFirst, Unknown, YearFirst};
        // Two-digit years are 1969 to 2068, as with `%y`.
        let expand_year = |year: i16| year + if year < 69 { 2000 } else { 1900 };
        let ([first, second, third], [separator, second_separator, _]) =
            (self.numbers, self.separators);
        let (year, month, day) = match (self.named_month, self.digit_counts) {
            (Some(month), [4, 0, 0]) => (first, month, 1),
            (Some(month), [2, 0, 0]) if self.starts_with_month => (expand_year(first), month, 1),
            (Some(month), [4, 1 | 2, 0]) => (first, month, second),
            (Some(month), [1 | 2, 4, 0]) => (second, month, first),
            (Some(month), [1 | 2, 2, 0]) => (expand_year(second), month, first),
            (Some(_), _) => return None,
            (None, [4, 2, 0]) if matches!(separator, b'-' | b'/') => (first, second, 1),
            (None, [2, 4, 0]) if separator == b'/' => (second, first, 1),
            _ if separator != second_separator || !b"-/.".contains(&separator) => return None,
            (None, [4, 1 | 2, 1 | 2]) => (first, second, third),
            (None, [2, 1 | 2, 2]) if order == YearFirst => (expand_year(first), second, third),
            (None, [1 | 2, 1 | 2, year_digits @ (2 | 4)]) => {
                let year = if year_digits == 2 { expand_year(third) } else { third };
                match order {
                    DayFirst => (year, second, first),
                    MonthFirst => (year, first, second),
                    Unknown if first == second => (year, first, second),
                    Unknown | YearFirst => return None,
                }
            }
            _ => return None,
        };
        Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn infer_order(fields: &[&str]) -> DateOrder {
        let fields: Vec<_> = fields.iter().map(|field| field.as_bytes()).collect();
        DateFormat::default().adapt_to_sample(&fields).order
    }

    #[test]
    fn order_is_inferred_only_if_unambiguous() {
        assert_eq!(infer_order(&["01/02/2023", "13/02/2023"]), DateOrder::DayFirst);
        assert_eq!(infer_order(&["1/2/23", "2/13/23"]), DateOrder::MonthFirst);
        assert_eq!(infer_order(&["01.02.23", "28.02.23"]), DateOrder::DayFirst);
        assert_eq!(infer_order(&["01/02/2023", "03/02/2023"]), DateOrder::Unknown);
        assert_eq!(infer_order(&["13/02/2023", "02/13/2023"]), DateOrder::Unknown);
        assert_eq!(infer_order(&["23-05-01", "23-05-28"]), DateOrder::Unknown);
        assert_eq!(infer_order(&["98-05-01", "99-05-28"]), DateOrder::YearFirst);
    }

    #[test]
    fn invalid_dates_are_rejected() {
        let format = DateFormat { order: DateOrder::DayFirst, ..DateFormat::default() };
        for field in ["2023-02-30", "May", "12", "1 2 2020", "10.0.0.1", "14:30", "é1"] {
            assert_eq!(format.parse(field.as_bytes()), None, "{field}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(0),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn formatted_timestamps_round_trip(seconds in 0..3_000_000_000_i64) {
            let datetime = EPOCH.at(0, 0, 0, 0) + SignedDuration::from_secs(seconds);
            let format = DateFormat { order: DateOrder::DayFirst, utc_offset: Some(0), ..DateFormat::default() };
            assert_eq!(get_month(seconds as f64), datetime.month());
            for (pattern, utc_offset) in [
                ("%F %T", 0),
                ("%FT%TZ", 0),
                ("%Y%m%dT%H%M%S", 0),
                ("%Y/%m/%d %T +0530", 19_800),
                ("%d.%m.%Y %T-05:00", -18_000),
                ("%-d/%-m/%y %-I:%M:%S %p", 0),
                ("%a, %d %b %Y %T GMT", 0),
                ("%B %-dth, %Y at %T", 0),
                ("%a %b %e %T UTC %Y", 0),
                ("%d-%b-%y %T.000", 0),
                ("%d/%b/%Y:%T +0100", 3600),
                ("%F %T +0000 UTC", 0),
                ("%Y年%-m月%-d日 %T", 0),
                ("%-d.%-m.%y %T", 0),
            ] {
                let field = datetime.strftime(pattern).to_string();
                let expected = (seconds - utc_offset) * MICROS_PER_SECOND;
                assert_eq!(format.parse(field.as_bytes()), Some(expected), "{field}");
            }
        }

        #[test]
        fn arbitrary_text_does_not_panic(field in "[-0-9/.: ,TZPM+a-yé年]{0,24}") {
            DateFormat::default().adapt_to_sample(&[field.as_bytes()]);
            crate::duration::parse_duration(field.as_bytes());
            crate::amount::get_unit(&field);
        }
    }
}
