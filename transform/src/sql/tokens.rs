//! A cursor over an expression's tokens.

use sqlparser::dialect::DuckDbDialect;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

pub(super) struct Tokens {
    tokens: Vec<TokenWithSpan>,
    next: usize,
}

impl Tokens {
    pub fn new(text: &str) -> Result<Self, String> {
        let mut tokens = Tokenizer::new(&DuckDbDialect, text)
            .tokenize_with_location()
            .map_err(|error| {
                format!(
                    "{} at character {}",
                    error.message.to_lowercase(),
                    error.location.column
                )
            })?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        Ok(Self { tokens, next: 0 })
    }

    /// The text without spacing, comments or letter case, for digests. Digests outlive releases of
    /// the tokenizer, so this depends neither on how it splits symbols nor on how it prints words.
    pub fn canonical(&self) -> String {
        let canonical = |token: &TokenWithSpan| match &token.token {
            Token::Word(word) => format!(
                "\"{}\"",
                word.value.to_ascii_lowercase().replace('"', "\"\"")
            ),
            Token::SingleQuotedString(text) => format!("'{}' ", text.replace('\'', "''")),
            symbol => symbol.to_string(),
        };
        self.tokens.iter().map(canonical).collect()
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        self.tokens
            .get(self.next + ahead)
            .map_or(&Token::EOF, |token| &token.token)
    }

    pub fn previous(&self) -> &Token {
        self.tokens
            .get(self.next.wrapping_sub(1))
            .map_or(&Token::EOF, |token| &token.token)
    }

    /// The upper-case form of an unquoted word, or else nothing.
    pub fn keyword(&self, ahead: usize) -> String {
        match self.peek(ahead) {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_uppercase(),
            _ => String::new(),
        }
    }

    pub fn skip(&mut self, count: usize) {
        self.next += count;
    }

    pub fn take(&mut self) -> Token {
        let token = self.peek(0).clone();
        self.skip(1);
        token
    }

    pub fn accept(&mut self, token: &Token) -> bool {
        let found = self.peek(0) == token;
        self.skip(found.into());
        found
    }

    pub fn accept_keyword(&mut self, keyword: &str) -> bool {
        let found = self.keyword(0) == keyword;
        self.skip(found.into());
        found
    }

    pub fn expect(&mut self, token: &Token) -> Result<(), String> {
        if self.accept(token) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{token}`")))
        }
    }

    pub fn expect_keyword(&mut self, keyword: &str) -> Result<(), String> {
        if self.accept_keyword(keyword) {
            Ok(())
        } else {
            Err(self.expected(keyword))
        }
    }

    /// Says that the next token is not `wanted`.
    pub fn expected(&self, wanted: &str) -> String {
        let Some(found) = self.tokens.get(self.next) else {
            return format!("expected {wanted}, but the expression ends");
        };
        let (line, column) = (found.span.start.line, found.span.start.column);
        let line = if line > 1 {
            format!(" of its line {line}")
        } else {
            String::new()
        };
        format!(
            "expected {wanted}, but found `{}` at character {column}{line}",
            found.token
        )
    }
}
