//! The grammar, by precedence climbing over `sqlparser`'s tokens.
//!
//! `sqlparser`'s own parser would build a tree as deep as a chain of `OR`s is long, and dropping
//! that tree overflows the stack. This one appends operations instead.

mod calls;

use sqlparser::tokenizer::Token;

use super::expr::{Expr, Operation};
use super::literal;
use super::tokens::Tokens;
use super::types::{Arithmetic, Comparison, SqlType};
use super::vector::Vector;
use crate::types::Type;

const MAX_NESTING: usize = 64;

/// Finds a name, and gives its number among the expression's inputs.
pub(crate) type Resolve<'a> = dyn FnMut(&str) -> Result<(usize, Type), String> + 'a;

/// Parses and types `text`. Also returns its canonical form.
pub(crate) fn parse(text: &str, resolve: &mut Resolve) -> Result<(Expr, String), String> {
    let mut parser = Parser {
        tokens: Tokens::new(text)?,
        resolve,
        nesting: 0,
    };
    let expr = parser.above(Precedence::Whole)?;
    if *parser.tokens.peek(0) != Token::EOF {
        return Err(parser
            .tokens
            .expected("an operator such as AND, or the end"));
    }
    Ok((expr, parser.tokens.canonical()))
}

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Whole,
    Or,
    And,
    Not,
    Is,
    Comparison,
    Membership,
    /// `||`, `&` and `|`.
    Symbol,
    Sum,
    Product,
    Power,
    Zone,
    Sign,
    Cast,
    Subscript,
}

struct Parser<'a, 'b> {
    tokens: Tokens,
    resolve: &'a mut Resolve<'b>,
    nesting: usize,
}

type Parsed = Result<Expr, String>;

fn comparison(token: &Token) -> Option<Comparison> {
    Some(match token {
        Token::Eq | Token::DoubleEq => Comparison::Equal,
        Token::Neq => Comparison::NotEqual,
        Token::Lt => Comparison::Less,
        Token::LtEq => Comparison::LessOrEqual,
        Token::Gt => Comparison::Greater,
        Token::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

fn arithmetic(token: &Token) -> Option<(Arithmetic, Precedence)> {
    Some(match token {
        Token::Plus => (Arithmetic::Add, Precedence::Sum),
        Token::Minus => (Arithmetic::Subtract, Precedence::Sum),
        Token::Mul => (Arithmetic::Multiply, Precedence::Product),
        Token::Div => (Arithmetic::Divide, Precedence::Product),
        Token::DuckIntDiv => (Arithmetic::WholeDivide, Precedence::Product),
        Token::Mod => (Arithmetic::Remainder, Precedence::Product),
        _ => return None,
    })
}

impl Parser<'_, '_> {
    /// An expression whose operators all bind more tightly than `floor`.
    fn above(&mut self, floor: Precedence) -> Parsed {
        let mut left = self.operand()?;
        while let Some(level) = self.next_level().filter(|&level| level > floor) {
            left = match level {
                Precedence::Is => self.is(left),
                Precedence::Membership => self.membership(left),
                Precedence::Symbol | Precedence::Power => self.symbol(left, level),
                Precedence::Zone => self.zone(left),
                Precedence::Subscript => self.subscript(left),
                _ => self.binary(left, level),
            }?;
        }
        Ok(left)
    }

    fn nested(&mut self, floor: Precedence) -> Parsed {
        if self.nesting == MAX_NESTING {
            return Err(format!(
                "more than {MAX_NESTING} levels of nesting; remove some parentheses"
            ));
        }
        self.nesting += 1;
        let expr = self.above(floor);
        self.nesting -= 1;
        expr
    }

    fn next_level(&self) -> Option<Precedence> {
        let token = self.tokens.peek(0);
        match self.tokens.keyword(0).as_str() {
            "OR" => Some(Precedence::Or),
            "AND" => Some(Precedence::And),
            "IS" => Some(Precedence::Is),
            "NOT" | "BETWEEN" | "IN" | "LIKE" | "ILIKE" => Some(Precedence::Membership),
            "AT" => Some(Precedence::Zone),
            _ if *token == Token::LBracket => Some(Precedence::Subscript),
            _ if matches!(token, Token::StringConcat | Token::Ampersand | Token::Pipe) => {
                Some(Precedence::Symbol)
            }
            _ if matches!(
                (token, self.tokens.peek(1)),
                (Token::Caret, _) | (Token::Mul, Token::Mul)
            ) =>
            {
                Some(Precedence::Power)
            }
            _ if *token == Token::DoubleColon => Some(Precedence::Cast),
            _ if comparison(token).is_some() => Some(Precedence::Comparison),
            _ => arithmetic(token).map(|(_, level)| level),
        }
    }

    fn binary(&mut self, left: Expr, level: Precedence) -> Parsed {
        let token = self.tokens.take();
        if level == Precedence::Cast {
            return left.cast_as_asked(self.type_name()?);
        }
        let right = self.above(level)?;
        match (comparison(&token), arithmetic(&token)) {
            (Some(_), _) if self.next_level() == Some(Precedence::Comparison) => {
                Err("comparisons cannot be chained; join them with AND".into())
            }
            (Some(comparison), _) => left.compare(comparison, right),
            (_, Some((op, _))) => left.arithmetic(op, right),
            _ if level == Precedence::And => left.logic(Operation::And, right),
            _ => left.logic(Operation::Or, right),
        }
    }

    /// An operator that is a function by another name.
    fn symbol(&mut self, left: Expr, level: Precedence) -> Parsed {
        let mut name = self.tokens.take().to_string();
        if name == "*" {
            name += &self.tokens.take().to_string();
        }
        Expr::call(&name, vec![left, self.above(level)?])
    }

    fn is(&mut self, left: Expr) -> Parsed {
        self.tokens.skip(1);
        let is_negated = self.tokens.accept_keyword("NOT");
        let test = match self.tokens.keyword(0).as_str() {
            "NULL" => {
                self.tokens.skip(1);
                left.test_null()?
            }
            truth @ ("TRUE" | "FALSE") => {
                self.tokens.skip(1);
                left.into_condition()?
                    .distinct_from(Expr::bool(truth == "TRUE"))?
                    .not()?
            }
            "DISTINCT" => {
                self.tokens.skip(1);
                self.tokens.expect_keyword("FROM")?;
                left.distinct_from(self.above(Precedence::Is)?)?
            }
            _ => return Err(self.tokens.expected("NULL, TRUE, FALSE or DISTINCT FROM")),
        };
        if is_negated { test.not() } else { Ok(test) }
    }

    fn membership(&mut self, left: Expr) -> Parsed {
        let is_negated = self.tokens.accept_keyword("NOT");
        let ignores_case = self.tokens.accept_keyword("ILIKE");
        let test = if ignores_case || self.tokens.accept_keyword("LIKE") {
            let pattern = self.above(Precedence::Membership)?;
            left.like(&pattern, self.escape()?, ignores_case)?
        } else if self.tokens.accept_keyword("IN") {
            match self.tokens.peek(0) {
                Token::LParen => left.among(self.list(&Token::LParen, &Token::RParen)?)?,
                _ => Expr::call("contains", vec![self.above(Precedence::Membership)?, left])?,
            }
        } else if self.tokens.accept_keyword("BETWEEN") {
            let low = self.above(Precedence::Membership)?;
            self.tokens.expect_keyword("AND")?;
            left.between(low, self.above(Precedence::Membership)?)?
        } else {
            return Err(self.tokens.expected("IN, BETWEEN or LIKE"));
        };
        if is_negated { test.not() } else { Ok(test) }
    }

    fn escape(&mut self) -> Result<Option<char>, String> {
        if !self.tokens.accept_keyword("ESCAPE") {
            return Ok(None);
        }
        match self.tokens.take() {
            Token::SingleQuotedString(text) if text.chars().count() <= 1 => Ok(text.chars().next()),
            _ => Err("ESCAPE takes one quoted character".into()),
        }
    }

    /// `(a, b, …)` or `[a, b, …]`, with one item or more.
    fn list(&mut self, open: &Token, close: &Token) -> Result<Vec<Expr>, String> {
        self.tokens.expect(open)?;
        let mut items = vec![self.nested(Precedence::Whole)?];
        while self.tokens.accept(&Token::Comma) && self.tokens.peek(0) != close {
            items.push(self.nested(Precedence::Whole)?);
        }
        self.tokens.expect(close)?;
        Ok(items)
    }

    fn operand(&mut self) -> Parsed {
        if let Some(literal) = self.literal()? {
            return Ok(literal);
        }
        if self.tokens.accept(&Token::LParen) {
            let inner = self.nested(Precedence::Whole)?;
            return self.tokens.expect(&Token::RParen).map(|()| inner);
        }
        if *self.tokens.peek(0) == Token::LBracket {
            return self.list_literal();
        }
        if self.tokens.accept(&Token::Minus) {
            return self
                .nested(Precedence::Sign)?
                .signed(Some(Operation::Negate));
        }
        if self.tokens.accept(&Token::Plus) {
            return self.nested(Precedence::Sign)?.signed(None);
        }
        if self.tokens.accept_keyword("NOT") {
            return self.nested(Precedence::Not)?.not();
        }
        if self.tokens.accept_keyword("CASE") {
            return self.case();
        }
        let function = self.tokens.keyword(0).to_ascii_lowercase();
        if !function.is_empty() && *self.tokens.peek(1) == Token::LParen {
            self.tokens.skip(1);
            return self.call(&function);
        }
        self.name()
    }

    fn literal(&mut self) -> Result<Option<Expr>, String> {
        let keyword = self.tokens.keyword(0);
        let (literal, length) = match (keyword.as_str(), self.tokens.peek(0), self.tokens.peek(1)) {
            ("NULL", ..) => (Expr::null(), 1),
            ("TRUE" | "FALSE", ..) => (Expr::bool(keyword == "TRUE"), 1),
            ("DATE", _, Token::SingleQuotedString(text)) => (Expr::date(text)?, 2),
            ("TIMESTAMP" | "TIMESTAMPTZ", _, Token::SingleQuotedString(text)) => {
                (Expr::from_text(text, SqlType::Time)?, 2)
            }
            ("INTERVAL", _, Token::SingleQuotedString(text) | Token::Number(text, _)) => {
                let unit = self.tokens.keyword(2);
                match literal::unit(&unit) {
                    Some(_) => (
                        Expr::from_text(&format!("{text} {unit}"), SqlType::Interval)?,
                        3,
                    ),
                    None => (Expr::from_text(text, SqlType::Interval)?, 2),
                }
            }
            (_, Token::SingleQuotedString(text), _) => {
                (Expr::literal(Vector::text(text), SqlType::Text), 1)
            }
            (_, Token::Number(text, false), _) => (Expr::number(text)?, 1),
            (_, Token::Minus, Token::Number(text, false))
                if *self.tokens.peek(2) != Token::DoubleColon =>
            {
                (Expr::number(&format!("-{text}"))?, 2)
            }
            _ => return Ok(None),
        };
        self.tokens.skip(length);
        Ok(Some(literal))
    }

    /// A column or feature. Nested JSON gives columns dotted names, which need no quotes.
    fn name(&mut self) -> Parsed {
        let may_be_a_string = comparison(self.tokens.previous()).is_some();
        let is_operator = matches!(self.tokens.keyword(0).as_str(), "AND" | "OR");
        let (Token::Word(first), false) = (self.tokens.peek(0).clone(), is_operator) else {
            return Err(self.tokens.expected("a column or a value"));
        };
        self.tokens.skip(1);
        let mut name = first.value;
        while let (Token::Period, Token::Word(part)) = (self.tokens.peek(0), self.tokens.peek(1)) {
            name = format!("{name}.{}", part.value);
            self.tokens.skip(2);
        }
        let (index, ty) = (self.resolve)(&name).map_err(|problem| {
            if may_be_a_string || first.quote_style.is_some() {
                format!("{problem} (a string takes single quotes)")
            } else {
                problem
            }
        })?;
        Ok(Expr::input(index, ty))
    }

    fn case(&mut self) -> Parsed {
        // A subject is copied into every branch, so only a name, which cannot grow, may be one.
        let subject = if self.tokens.keyword(0) == "WHEN" {
            None
        } else {
            Some(self.name()?)
        };
        let mut branches = Vec::new();
        while branches.is_empty() || self.tokens.keyword(0) == "WHEN" {
            self.tokens.expect_keyword("WHEN")?;
            let mut when = self.nested(Precedence::Whole)?;
            if let Some(subject) = &subject {
                when = subject.clone().compare(Comparison::Equal, when)?;
            }
            self.tokens.expect_keyword("THEN")?;
            branches.push((when, self.nested(Precedence::Whole)?));
        }
        let has_else = self.tokens.accept_keyword("ELSE");
        let otherwise = if has_else {
            self.nested(Precedence::Whole)?
        } else {
            Expr::null()
        };
        self.tokens.expect_keyword("END")?;
        Expr::case(branches, otherwise)
    }
}
