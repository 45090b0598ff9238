import "./common.tsp";

using Http;

@service(#{ title: "Files" })
namespace files;

alias Page = {
  @query @minValue(1) @maxValue(10000) limit?: integer = 10000;
  @query order?: "asc" | "desc" = "desc";
  @query after?: string;
  @query purpose?: string;
};

alias Form = {
  file: HttpPart<Http.File>;
  purpose: HttpPart<Purpose>;
  `expires_after[anchor]`?: HttpPart<"created_at">;
  `expires_after[seconds]`?: HttpPart<integer>;
};

@route("/files")
interface Files {
  @post create(@header contentType: "multipart/form-data", @multipartBody body: Form): FileObject | ErrorResponse;
  @get list(...Page): FileList | ErrorResponse;
  @get get(@path file_id: string): FileObject | ErrorResponse;
  @delete delete(@path file_id: string): DeletedFile | ErrorResponse;
  @get @route("{file_id}/content") content(@path file_id: string): Download | ErrorResponse;
}

union Purpose { "assistants", "batch", "fine-tune", "vision", "user_data", "evals" }

model Download {
  @header contentType: "application/octet-stream";
  @body content: bytes;
}

model FileObject {
  object: "file";
  id: string;
  bytes: integer;
  created_at: integer;
  expires_at?: integer;
  filename: string;

  /** As it was uploaded, or `assistants_output` for a file that an agent made. */
  purpose: string;

  status: string = "processed";
}

model FileList {
  object: "list";
  data: FileObject[];
  first_id: string = "";
  last_id: string = "";
  has_more: boolean;
}

model DeletedFile {
  object: "file";
  id: string;
  deleted: boolean = true;
}
