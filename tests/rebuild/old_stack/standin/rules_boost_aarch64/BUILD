exports_files(["BUILD.boost"])
