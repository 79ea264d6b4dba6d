#include "train/io/zip.h"

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz.h>

#include "base/fail.h"
#include "base/pool.h"

namespace rote::io {
namespace {

void check(mz_zip_archive* archive, mz_bool succeeded) {
  if (succeeded == 0)
    fail("the file is not a valid zip archive: {}",
         mz_zip_get_error_string(mz_zip_get_last_error(archive)));
}

std::shared_ptr<mz_zip_archive> make_archive() {
  return {new mz_zip_archive{}, [](mz_zip_archive* archive) {
            mz_zip_end(archive);
            delete archive;
          }};
}

mz_zip_archive_file_stat get_file_stat(mz_zip_archive* archive, unsigned index) {
  mz_zip_archive_file_stat status;
  check(archive, mz_zip_reader_file_stat(archive, index, &status));
  return status;
}

// The name in mz_zip_archive_file_stat is truncated to 511 bytes.
std::string get_file_name(mz_zip_archive* archive, unsigned index) {
  std::string name(mz_zip_reader_get_filename(archive, index, nullptr, 0), '\0');
  check(archive, name.empty() ? MZ_FALSE : MZ_TRUE);
  mz_zip_reader_get_filename(archive, index, name.data(), name.size());
  name.pop_back();
  return name;
}

}  // namespace

ZipReader::ZipReader(const InputFile& file) : archive_(make_archive()) {
  constexpr std::uint64_t kMaxCompressionRatio = 1032;
  auto* archive = static_cast<mz_zip_archive*>(archive_.get());
  archive->m_pIO_opaque = const_cast<InputFile*>(&file);
  archive->m_pRead = [](void* opaque, mz_uint64 offset, void* buffer,
                        std::size_t size) -> std::size_t {
    try {
      static_cast<const InputFile*>(opaque)->read_at(offset, buffer, size);
      return size;
    } catch (const Error&) {
      return 0;
    }
  };
  check(archive,
        mz_zip_reader_init(archive, file.size(), MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY));
  std::uint64_t remaining_bytes = file.size();
  std::uint64_t total = 0;
  for (unsigned index = 0; index < mz_zip_reader_get_num_files(archive); ++index) {
    const mz_zip_archive_file_stat status = get_file_stat(archive, index);
    if (status.m_comp_size > remaining_bytes ||
        status.m_uncomp_size > kMaxCompressionRatio * status.m_comp_size)
      fail("'{}' claims more bytes than the archive can hold", status.m_filename);
    remaining_bytes -= status.m_comp_size;
    total += status.m_uncomp_size;
    // As in Python's zipfile, the last entry with a name supersedes the others.
    const std::string name = get_file_name(archive, index);
    if (status.m_is_directory == 0 && indices_.insert_or_assign(name, index).second)
      names_.push_back(name);
  }
  if (total > detail::get_physical_memory_bytes())
    fail<OutOfMemoryError>("the archive's contents do not fit in memory: they take {} bytes of {}",
                           total, detail::get_physical_memory_bytes());
}

void ZipReader::read(const std::string& name,
                     const std::function<void(InputStream&)>& consume) const {
  constexpr std::uint64_t kChunkBytes = 1 << 20;
  if (!contains(name)) fail("the archive lacks '{}'", name);
  auto* archive = static_cast<mz_zip_archive*>(archive_.get());
  const std::unique_ptr<mz_zip_reader_extract_iter_state,
                        decltype(&mz_zip_reader_extract_iter_free)>
      entry(mz_zip_reader_extract_iter_new(archive, indices_.at(name), 0),
            mz_zip_reader_extract_iter_free);
  check(archive, entry ? MZ_TRUE : MZ_FALSE);
  InputStream stream(entry->file_stat.m_uncomp_size,
                     [&](std::uint64_t, void* buffer, std::size_t count) {
                       if (mz_zip_reader_extract_iter_read(entry.get(), buffer, count) != count)
                         fail("the archive's entry '{}' is truncated or corrupt", name);
                     });
  consume(stream);
  while (stream.remaining_bytes() > 0)
    stream.read_string(std::min(stream.remaining_bytes(), kChunkBytes));
  // PyTorch stores 0 if its checksums are turned off.
  if (entry->file_stat.m_crc32 != 0 && entry->file_stat.m_crc32 != entry->file_crc32)
    fail("the archive's entry '{}' does not match its checksum", name);
}

std::string ZipReader::read_string(const std::string& name) const {
  std::string bytes;
  read(name, [&](InputStream& stream) { bytes = stream.read_rest(); });
  return bytes;
}

void write_zip(OutputFile& file, std::size_t count, bool compress,
               const std::function<std::pair<std::string, std::string>(std::size_t)>& entry) {
  struct Sink {
    OutputFile& file;
    std::string error_message = {};
  } sink{file};
  const std::shared_ptr<mz_zip_archive> archive = make_archive();
  archive->m_pIO_opaque = &sink;
  archive->m_pWrite = [](void* opaque, mz_uint64 offset, const void* bytes,
                         std::size_t size) -> std::size_t {
    try {
      static_cast<Sink*>(opaque)->file.write_at(offset, {static_cast<const char*>(bytes), size});
      return size;
    } catch (const Error& error) {
      static_cast<Sink*>(opaque)->error_message = error.what();
      return 0;
    }
  };
  const auto require = [&](mz_bool succeeded) {
    if (succeeded == 0)
      fail("{}", sink.error_message.empty()
                     ? mz_zip_get_error_string(mz_zip_get_last_error(archive.get()))
                     : sink.error_message);
  };
  // miniz does not switch to zip64 when an entry's data crosses 4 GiB.
  require(mz_zip_writer_init_v2(archive.get(), 0, MZ_ZIP_FLAG_WRITE_ZIP64));
  for (std::size_t i = 0; i < count; ++i) {
    const auto [name, bytes] = entry(i);
    if (name.starts_with('/') || name.contains('\0'))
      fail("a name in a zip archive cannot start with '/' or contain NUL, got {:?}", name);
    require(mz_zip_writer_add_mem(archive.get(), name.c_str(), bytes.data(), bytes.size(),
                                  compress ? MZ_DEFAULT_LEVEL : MZ_NO_COMPRESSION));
  }
  require(mz_zip_writer_finalize_archive(archive.get()));
}

}  // namespace rote::io
