//! The shapes of query that the store uses: all rows, one page, a write, a conditional write.

use std::ops::ControlFlow;

use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::{
    deserialize::row::DeserializeRow,
    response::{PagingState, query_result::QueryRowsResult},
    serialize::row::SerializeRow,
    statement::prepared::PreparedStatement,
    value::{CqlValue, Row},
};

use super::{Scylla, failed, nodes::sent_only_to, unavailable};
use crate::store::{Page, Result, ScanCursor, StoreError};

const READS_IN_FLIGHT: usize = 64;

pub trait Values: SerializeRow + Send + Sync {}
impl<T: SerializeRow + Send + Sync> Values for T {}

pub trait OwnedRow: for<'a> DeserializeRow<'a, 'a> + Send {}
impl<T: for<'a> DeserializeRow<'a, 'a> + Send> OwnedRow for T {}

pub fn parsed<R: OwnedRow, T>(
    result: &QueryRowsResult,
    parse: impl Fn(R) -> Result<T>,
) -> Result<Vec<T>> {
    let rows = result.rows::<R>().map_err(StoreError::damaged)?;
    rows.map(|row| parse(row.map_err(StoreError::damaged)?)).collect()
}

impl Scylla {
    pub(super) async fn raw_page(
        &self,
        statement: &PreparedStatement,
        values: &impl Values,
        resume: ScanCursor,
    ) -> Result<(QueryRowsResult, ScanCursor)> {
        let state = resume.map_or_else(PagingState::start, PagingState::new_from_raw_bytes);
        let (result, more) =
            self.session.execute_single_page(statement, values, state).await.map_err(failed)?;
        let next = match more.into_paging_control_flow() {
            ControlFlow::Continue(state) => state.as_bytes_slice().map(|bytes| bytes.to_vec()),
            ControlFlow::Break(()) => None,
        };
        Ok((result.into_rows_result().map_err(unavailable)?, next))
    }

    pub(super) async fn page<R: OwnedRow, T>(
        &self,
        statement: &PreparedStatement,
        values: &impl Values,
        resume: ScanCursor,
        parse: impl Fn(R) -> Result<T>,
    ) -> Result<Page<T>> {
        let (result, next) = self.raw_page(statement, values, resume).await?;
        Ok(Page { items: parsed(&result, parse)?, next })
    }

    pub(super) async fn select<R: OwnedRow, T>(
        &self,
        statement: &PreparedStatement,
        values: impl Values,
        parse: fn(R) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Page { items: Vec::new(), next: None };
        loop {
            let page = self.page(statement, &values, all.next, parse).await?;
            all.items.extend(page.items);
            all.next = page.next;
            if all.next.is_none() {
                return Ok(all.items);
            }
        }
    }

    /// One query for each set of values, many at once, answered in order.
    pub(super) async fn select_each<R: OwnedRow, T>(
        &self,
        statement: &PreparedStatement,
        values: Vec<impl Values>,
        parse: fn(R) -> Result<T>,
    ) -> Result<Vec<Vec<T>>> {
        let queries: Vec<_> =
            values.into_iter().map(|values| self.select(statement, values, parse)).collect();
        stream::iter(queries).buffered(READS_IN_FLIGHT).try_collect().await
    }

    pub(super) async fn write(
        &self,
        statement: &PreparedStatement,
        values: impl Values,
    ) -> Result<()> {
        self.session.execute_unpaged(statement, values).await.map(drop).map_err(failed)
    }

    /// A conditional statement goes to one server alone, so it must not be one that has fallen silent.
    pub(super) fn around_silence(&self, statement: &PreparedStatement) -> PreparedStatement {
        match fastrand::choice(self.responsive.lock().expect("never held across a panic").iter()) {
            Some(node) => sent_only_to(node.clone(), statement),
            None => statement.clone(),
        }
    }

    /// Whether the write applied. Only that column is read: the others differ between ScyllaDB
    /// and Cassandra.
    pub(super) async fn write_if(
        &self,
        statement: &PreparedStatement,
        values: impl Values,
    ) -> Result<bool> {
        let result = self
            .session
            .execute_unpaged(&self.around_silence(statement), values)
            .await
            .map_err(failed)?;
        let row: Row =
            result.into_rows_result().map_err(unavailable)?.first_row().map_err(unavailable)?;
        Ok(row.columns.first() == Some(&Some(CqlValue::Boolean(true))))
    }
}
