//! RocksDB's settings, which keep it within a budget however many keys there are.

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompactionStyle, DBCompressionType, Options,
};

/// Files are rewritten at least this often, so that expired rows leave the disk of a quiet table.
const REWRITE_SECONDS: u64 = 24 * 60 * 60;

pub(super) struct Settings {
    pub database: Options,
    pub nodes: Options,
    pub records: Options,
    pub block_cache: Cache,
}

impl Settings {
    /// Half of `memory` is for the block cache, and half for two memtables of each column family.
    pub fn within(memory: usize, is_new: bool) -> Result<Self, rocksdb::Error> {
        let mut database =
            Options::default().get_options_from_string("avoid_flush_during_shutdown=true")?;
        database.create_if_missing(is_new);
        database.create_missing_column_families(is_new);
        database.set_max_background_jobs(4);
        database.set_max_open_files(512);
        database.set_keep_log_file_num(1);
        database.set_max_log_file_size(1 << 20);
        // Each checkpoint copies the manifest.
        database.set_max_manifest_file_size(4 << 20);

        // In partitions, filters and indexes that outgrow the cache are swapped a little at a time.
        let block_cache = Cache::new_lru_cache(memory / 2);
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&block_cache);
        tables.set_cache_index_and_filter_blocks(true);
        tables.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        let family = |tables: &BlockBasedOptions, memtable_bytes: usize| {
            let mut options = Options::default();
            options.set_block_based_table_factory(tables);
            options.set_compression_type(DBCompressionType::None);
            options.set_write_buffer_size(memtable_bytes);
            options.set_periodic_compaction_seconds(REWRITE_SECONDS);
            options
        };

        let mut records = family(&tables, memory / 16);
        // Blocks come in order, so files below the first level seldom overlap and are only moved.
        records.set_max_bytes_for_level_base(memory as u64 / 4);

        tables.set_bloom_filter(10.0, false);
        tables.set_partition_filters(true);
        let mut nodes = family(&tables, memory / 16 * 3);
        nodes.set_memtable_prefix_bloom_ratio(0.03);
        nodes.set_memtable_whole_key_filtering(true);
        // Hashed keys overlap every file, which levelled compaction would rewrite far more often.
        nodes.set_compaction_style(DBCompactionStyle::Universal);
        nodes.set_level_zero_file_num_compaction_trigger(6);
        Ok(Self {
            database,
            nodes,
            records,
            block_cache,
        })
    }
}
