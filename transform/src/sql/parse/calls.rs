//! Calls, casts, subscripts and the other forms that stand for a function.

use std::f64::consts::PI;

use sqlparser::tokenizer::Token;

use super::{Parsed, Parser, Precedence};
use crate::sql::expr::Expr;
use crate::sql::types::SqlType;
use crate::sql::vector::Vector;
use crate::types::Kind;

impl Parser<'_, '_> {
    /// The next token is the opening parenthesis.
    pub(super) fn call(&mut self, function: &str) -> Parsed {
        if *self.tokens.peek(1) == Token::RParen {
            self.tokens.skip(2);
            return match function {
                "pi" => Ok(Expr::float(PI)),
                _ => Err(format!(
                    "`{function}()` is not available: a row's result must never change; write its value instead"
                )),
            };
        }
        if !matches!(function, "cast" | "try_cast" | "extract") {
            return Expr::call(function, self.list(&Token::LParen, &Token::RParen)?);
        }
        self.tokens.skip(1);
        let result = match function {
            "extract" => self.extract()?,
            _ => self.cast(function == "try_cast")?,
        };
        self.tokens.expect(&Token::RParen).map(|()| result)
    }

    fn cast(&mut self, tries: bool) -> Parsed {
        let value = self.nested(Precedence::Whole)?;
        self.tokens.expect_keyword("AS")?;
        match tries {
            true => value.try_cast(self.type_name()?),
            false => value.cast_as_asked(self.type_name()?),
        }
    }

    /// `hour FROM time`
    fn extract(&mut self) -> Parsed {
        let part = match self.tokens.peek(0) {
            Token::Word(word) => Vector::text(&word.value),
            Token::SingleQuotedString(text) => Vector::text(text),
            _ => return Err(self.tokens.expected("a part such as `hour`")),
        };
        self.tokens.skip(1);
        self.tokens.expect_keyword("FROM")?;
        let time = self.nested(Precedence::Whole)?;
        Expr::call("extract", vec![Expr::literal(part, SqlType::Text), time])
    }

    /// `AT TIME ZONE 'name'`
    pub(super) fn zone(&mut self, time: Expr) -> Parsed {
        for keyword in ["AT", "TIME", "ZONE"] {
            self.tokens.expect_keyword(keyword)?;
        }
        Expr::call("timezone", vec![self.above(Precedence::Zone)?, time])
    }

    /// `[place]` or `[first:last]`, either of which may be left out.
    pub(super) fn subscript(&mut self, whole: Expr) -> Parsed {
        self.tokens.skip(1);
        let first = self.bound(&Token::Colon, 1)?;
        let (name, arguments) = match self.tokens.accept(&Token::Colon) {
            true => ("[:]", vec![whole, first, self.bound(&Token::RBracket, -1)?]),
            false => ("[]", vec![whole, first]),
        };
        self.tokens.expect(&Token::RBracket)?;
        Expr::call(name, arguments)
    }

    fn bound(&mut self, next: &Token, default: i128) -> Parsed {
        match self.tokens.peek(0) == next {
            true => Ok(Expr::exact(default, SqlType::Int32)),
            false => self.nested(Precedence::Whole),
        }
    }

    pub(super) fn list_literal(&mut self) -> Parsed {
        if *self.tokens.peek(1) == Token::RBracket {
            self.tokens.skip(2);
            return Ok(Expr::empty_list(SqlType::List(Kind::Int32)));
        }
        Expr::call("list_value", self.list(&Token::LBracket, &Token::RBracket)?)
    }

    pub(super) fn type_name(&mut self) -> Result<SqlType, String> {
        let ty = match self.tokens.keyword(0).as_str() {
            "BOOL" | "BOOLEAN" => SqlType::Bool,
            "INT" | "INTEGER" | "INT32" => SqlType::Int32,
            "BIGINT" | "INT64" => SqlType::Int64,
            "UBIGINT" | "UINT64" => SqlType::UInt64,
            "FLOAT" | "REAL" => SqlType::Float32,
            "DOUBLE" => SqlType::Float64,
            "VARCHAR" | "TEXT" | "STRING" => SqlType::Text,
            "TIMESTAMP" | "TIMESTAMPTZ" => SqlType::Time,
            "DATE" => SqlType::Date,
            _ => {
                return Err(self.tokens.expected(
                    "BOOLEAN, INTEGER, BIGINT, UBIGINT, FLOAT, DOUBLE, VARCHAR, DATE or TIMESTAMP",
                ));
            }
        };
        self.tokens.skip(1);
        if !self.tokens.accept(&Token::LBracket) {
            return Ok(ty);
        }
        self.tokens.expect(&Token::RBracket)?;
        match ty {
            SqlType::Date => Err("a list holds times, not dates; cast to TIMESTAMP[]".into()),
            _ => Ok(SqlType::List(ty.kind()?)),
        }
    }
}
